//! Finding CUDA's run-time compiler and its headers: in a toolkit, or in pip's or conda's packages.

#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

pub(crate) const OLDEST: Version = Version(12, 0);
/// Its file names carry the minor version, which those of NVRTC itself may not.
const BUILTINS: &str = "libnvrtc-builtins.so.";
/// One from each package that kernels include from.
const HEADERS: [&str; 2] = ["cuda_bf16.h", "crt/mma.h"];

/// Major and minor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Version(pub i32, pub i32);

/// Where one installation keeps its libraries and its headers.
struct Installation {
    libraries: Vec<PathBuf>,
    includes: Vec<PathBuf>,
}

/// Loads the first NVRTC that has headers and is no newer than the driver, which would refuse its code.
/// Returns its version, and a folder for the kernels that it compiles.
pub(crate) fn load(driver: Version) -> Result<(Version, PathBuf), String> {
    let (places, mut passed) = (places(), String::new());
    for place in &places {
        for (folder, version) in place.libraries.iter().flat_map(|folder| versions(folder)) {
            // PyTorch brings NVRTC without all headers, and a toolkit may have them without NVRTC.
            let lender = || places.iter().find(|other| other.has_headers_for(version));
            let headers =
                place.missing_header().map_or(Ok(place), |lacking| lender().ok_or(lacking));
            let problem = match headers {
                _ if version > driver => "is newer than the driver".into(),
                _ if version < OLDEST => "is too old".into(),
                Err(header) => format!("lacks the header {header}"),
                Ok(headers) => match adopt(folder, version, &headers.includes) {
                    Ok(()) => return Ok((version, cache_folder("kernels", (folder, version)))),
                    Err(problem) => problem,
                },
            };
            let note = format!(" NVRTC {version} in {} {problem}.", folder.display());
            if !passed.contains(&note) {
                passed += &note;
            }
        }
    }
    let packages = match driver.0 {
        12 => "nvidia-cuda-{nvrtc,runtime,nvcc,cccl}-cu12",
        _ => "nvidia-cuda-{nvrtc,runtime,crt,cccl}",
    };
    Err(format!(
        "the driver is for CUDA {driver}, but no NVRTC of that version or an earlier one was found \
         with its headers.{passed} Set CUDA_PATH to a CUDA toolkit, or run `pip install \
         {packages}=={driver}.*` in an environment that is on the PATH"
    ))
}

impl Installation {
    fn header(&self, name: &str) -> Option<PathBuf> {
        self.includes.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    fn missing_header(&self) -> Option<&'static str> {
        HEADERS.into_iter().find(|name| self.header(name).is_none())
    }

    /// Whether it has all headers, and they are of this compiler's major version.
    fn has_headers_for(&self, compiler: Version) -> bool {
        let stated = || {
            let text = fs::read_to_string(self.header("cuda.h")?).ok()?;
            let number =
                text.lines().find_map(|line| line.strip_prefix("#define CUDA_VERSION "))?;
            number.trim().parse::<i32>().ok()
        };
        self.missing_header().is_none()
            && stated().is_some_and(|number| number / 1000 == compiler.0)
    }
}

fn places() -> Vec<Installation> {
    let listed = |name: &str| {
        env::var_os(name).map_or(Vec::new(), |paths| env::split_paths(&paths).collect::<Vec<_>>())
    };
    let mut prefixes =
        ["CUDA_PATH", "CUDA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"].map(listed).concat();
    prefixes.extend(listed("PATH").iter().filter_map(|bin| Some(bin.parent()?.to_owned())));
    prefixes.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    prefixes.extend(children(Path::new("/usr/local"), "cuda-").into_iter().rev());
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    prefixes.extend(listed("PYTHONPATH"));
    // An empty entry would mean the working folder, whose libraries nobody has vouched for.
    prefixes.retain(|prefix| prefix.has_root() || listed("CUDA_PATH").contains(prefix));
    prefixes.iter().flat_map(|prefix| installations(prefix)).collect()
}

/// What may stand under a toolkit's root, an environment's prefix or a folder of Python packages.
fn installations(prefix: &Path) -> Vec<Installation> {
    let under = |root: &Path, paths: &[&str]| paths.iter().map(|path| root.join(path)).collect();
    let toolkit = |root: &Path| Installation {
        libraries: under(root, &["lib64", "lib", &format!("lib/{}-linux-gnu", env::consts::ARCH)]),
        includes: under(root, &["include"]),
    };
    let mut places: Vec<_> =
        children(&prefix.join("targets"), "").iter().map(|at| toolkit(at)).collect();
    places.push(toolkit(prefix));
    let pythons = children(&prefix.join("lib"), "python3");
    let sites =
        pythons.iter().flat_map(|at| ["site-packages", "dist-packages"].map(|site| at.join(site)));
    for site in sites.chain([prefix.to_owned()]) {
        places.push(toolkit(&site.join("nvidia/cu13")));
        // CUDA 12's packages each have a folder. PyTorch brings the first, and Triton with the rest.
        let includes = [
            "nvidia/cuda_runtime/include",
            "nvidia/cuda_nvcc/include",
            "nvidia/cuda_cccl/include",
            "triton/backends/nvidia/include",
        ];
        places.push(Installation {
            libraries: under(&site, &["nvidia/cuda_nvrtc/lib"]),
            includes: under(&site, &includes),
        });
    }
    places
}

/// The entries of a folder whose names start so, in order.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn versions(folder: &Path) -> impl Iterator<Item = (&Path, Version)> {
    children(folder, BUILTINS).into_iter().filter_map(move |path| {
        let (major, minor) = path.file_name()?.to_str()?.strip_prefix(BUILTINS)?.split_once('.')?;
        Some((folder, Version(major.parse().ok()?, minor.parse().ok()?)))
    })
}

/// Makes this the NVRTC that CubeCL finds. It asks for the library by bare name, which a loaded one
/// completions to, and takes headers from `$CUDA_PATH/include` alone.
fn adopt(folder: &Path, version: Version, includes: &[PathBuf]) -> Result<(), String> {
    let root = header_root(includes)
        .map_err(|error| format!("has headers that cannot be linked: {error}"))?;
    for name in [format!("{BUILTINS}{version}"), format!("libnvrtc.so.{}", version.0)] {
        // SAFETY: NVIDIA's libraries have no initialisers with preconditions, and stay loaded.
        let library = unsafe { libloading::Library::new(folder.join(name)) };
        std::mem::forget(library.map_err(|error| format!("does not load: {error}"))?);
    }
    let mut found = Version(0, 0);
    // SAFETY: a library of that name is loaded, and writes two integers.
    unsafe { cudarc::nvrtc::sys::nvrtcVersion(&raw mut found.0, &raw mut found.1) };
    if found != version {
        return Err(format!("is hidden by NVRTC {found} on the library path"));
    }
    // SAFETY: Rust's readers of the environment take the same lock. C's may not, but this runs once,
    // while a model is being set up and no other thread has work.
    unsafe { env::set_var("CUDA_PATH", root) };
    Ok(())
}

/// A folder whose `include` holds all of these: the installation's own, or one of links in the cache.
fn header_root(includes: &[PathBuf]) -> io::Result<PathBuf> {
    if let [only] = includes {
        return std::path::absolute(only.parent().unwrap_or(only));
    }
    let includes: Vec<_> =
        includes.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let root = cache_folder("cuda", &includes);
    fs::create_dir_all(root.join("include"))?;
    for header in includes.iter().flat_map(|folder| children(folder, "")) {
        match link(&header, &root.join("include").join(header.file_name().unwrap_or_default())) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(root)
}

/// A folder in the user's cache that is this key's own.
fn cache_folder(name: &str, key: impl Hash) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let cache = dirs::cache_dir().unwrap_or_else(|| "/nonexistent".into());
    cache.join(format!("temper/{name}-{:x}", hasher.finish()))
}

fn link(original: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(original, link);
    #[cfg(not(unix))]
    return fs::hard_link(original, link);
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
