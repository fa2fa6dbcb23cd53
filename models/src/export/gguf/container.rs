//! The layout of a GGUF file, version 3: typed keys, a table of tensors, and then their data.

use crate::export::Format;

/// The table's end and each tensor's are padded to a multiple of this.
pub(super) const ALIGNMENT: usize = 32;
const VERSION: u32 = 3;
const ARRAY: u32 = 9;

/// The keys that begin a file.
#[derive(Default)]
pub(super) struct Metadata {
    count: u64,
    bytes: Vec<u8>,
}

/// A row of the table.
pub(super) struct TensorInfo {
    pub name: String,
    /// Outermost first, as PyTorch has it.
    pub shape: Vec<usize>,
    pub format: Format,
}

pub(super) trait Value {
    /// GGUF's number for the type.
    const TYPE: u32;
    fn encode(&self, bytes: &mut Vec<u8>);
}

impl Metadata {
    pub fn set<V: Value>(&mut self, key: &str, value: V) {
        self.count += 1;
        key.encode(&mut self.bytes);
        V::TYPE.encode(&mut self.bytes);
        value.encode(&mut self.bytes);
    }

    /// All that comes before the first tensor's data.
    pub fn header<'a>(self, tensors: impl ExactSizeIterator<Item = &'a TensorInfo>) -> Vec<u8> {
        let mut bytes = b"GGUF".to_vec();
        VERSION.encode(&mut bytes);
        (tensors.len() as u64).encode(&mut bytes);
        self.count.encode(&mut bytes);
        bytes.extend(self.bytes);
        let mut offset = 0;
        for TensorInfo { name, shape, format } in tensors {
            name.as_str().encode(&mut bytes);
            (shape.len() as u32).encode(&mut bytes);
            shape.iter().rev().for_each(|size| (*size as u64).encode(&mut bytes));
            tensor_type(*format).encode(&mut bytes);
            (offset as u64).encode(&mut bytes);
            offset += format.bytes(shape.iter().product()).next_multiple_of(ALIGNMENT);
        }
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        bytes
    }
}

/// `ggml_type`.
fn tensor_type(format: Format) -> u32 {
    match format {
        Format::F32 => 0,
        Format::F16 => 1,
        Format::Q8_0 => 8,
        Format::Bf16 => 30,
    }
}

/// `llama_ftype`, which says how most of a file's tensors are stored.
pub(super) fn file_type(format: Format) -> u32 {
    match format {
        Format::F32 => 0,
        Format::F16 => 1,
        Format::Q8_0 => 7,
        Format::Bf16 => 32,
    }
}

macro_rules! numbers {
    ($($number:ty = $code:literal),*) => {$(
        impl Value for $number {
            const TYPE: u32 = $code;
            fn encode(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Value for bool {
    const TYPE: u32 = 7;
    fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

impl Value for &str {
    const TYPE: u32 = 8;
    fn encode(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).encode(bytes);
        bytes.extend(self.as_bytes());
    }
}

impl<V: Value> Value for Vec<V> {
    const TYPE: u32 = ARRAY;
    fn encode(&self, bytes: &mut Vec<u8>) {
        V::TYPE.encode(bytes);
        (self.len() as u64).encode(bytes);
        self.iter().for_each(|value| value.encode(bytes));
    }
}
