//! The arms that `--profiles` and `--vary` describe.

use anyhow::Result;
use rlcore::text::excerpt;
use rlcore::{Seed, bad_input, ensure_input};

const MAX_ARMS: usize = 1000;
/// Of a setting's part of a folder's name.
const MAX_NAME_CHARS: usize = 72;

#[derive(Clone, Default)]
pub(super) struct Arm {
    /// That of its folder.
    pub name: String,
    pub profiles: Vec<String>,
    /// Each is a key and its value.
    pub settings: Vec<(String, String)>,
}

/// Every combination of a profile with a value of each varied key. The first of each is the baseline.
pub(super) fn combine(profiles: &[String], varied: &[String]) -> Result<Vec<Arm>> {
    let mut arms = profiles.iter().map(|stack| of_profiles(stack)).collect::<Result<Vec<_>>>()?;
    arms.extend(profiles.is_empty().then(Arm::default));
    for variation in varied {
        let (key, values) = variation.split_once('=').ok_or_else(|| {
            bad_input!("`--vary {}` has no values. Write KEY=A,B,C", excerpt(variation))
        })?;
        let (key, values) = (key.trim().to_lowercase(), split(values));
        ensure_input!(key != "seed", "--vary cannot take `seed`. Use --seeds");
        ensure_input!(!arms[0].sets(&key), "--vary names `{key}` twice. Join its values");
        ensure_input!(
            arms.len() * values.len() <= MAX_ARMS,
            "--vary makes more than the limit of {MAX_ARMS} arms. Give fewer values"
        );
        let with_each = |arm: &Arm| Vec::from_iter(values.iter().map(|one| arm.with(&key, one)));
        arms = arms.iter().flat_map(with_each).collect();
    }
    for (index, Arm { name, .. }) in arms.iter().enumerate() {
        ensure_input!(
            arms[..index].iter().all(|earlier| !earlier.name.eq_ignore_ascii_case(name)),
            "the arm `{name}` is named twice. Remove one"
        );
    }
    Ok(arms)
}

impl Arm {
    pub fn sets(&self, key: &str) -> bool {
        self.settings.iter().any(|(own, _)| own == key)
    }

    fn with(&self, key: &str, value: &str) -> Self {
        let mut arm = self.clone();
        arm.name.extend((!arm.name.is_empty()).then_some('+'));
        arm.name += &folder_name(&format!("{key}={value}"));
        arm.settings.push((key.into(), value.into()));
        arm
    }
}

fn of_profiles(stack: &str) -> Result<Arm> {
    let name = stack.replace(' ', "").to_lowercase();
    ensure_input!(
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "+-_".contains(c)),
        "--profiles: `{name}` cannot name a folder. Use letters, digits, - and _, and + to stack"
    );
    Ok(Arm { profiles: name.split('+').map(String::from).collect(), name, settings: Vec::new() })
}

/// A setting that had to be changed gets a hash, so that no other has its name.
fn folder_name(setting: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".=-_".contains(c) { c } else { '_' };
    let name = String::from_iter(setting.chars().map(plain).take(MAX_NAME_CHARS));
    if name == setting { name } else { format!("{name}-{:06x}", Seed(0).child(setting, 0).0 >> 40) }
}

/// Splits at the commas that are in no list, table or quoted string.
fn split(values: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped, mut last) = (0_u32, None, false, ',');
    let is_separator = |c: char| {
        match (quote, c) {
            _ if is_escaped => is_escaped = false,
            (Some('"'), '\\') => is_escaped = true,
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            // An apostrophe in a word opens nothing.
            (None, '"' | '\'') if ",[{=".contains(last) => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
        last = if c == ' ' { last } else { c };
        c == ',' && depth == 0 && quote.is_none()
    };
    values.split(is_separator).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_own_commas() {
        assert_eq!(split("1e-5, 1e-4"), ["1e-5", "1e-4"]);
        assert_eq!(split(r#"["a,]", "b"],[],{a=1,b=2}"#), [r#"["a,]", "b"]"#, "[]", "{a=1,b=2}"]);
        assert_eq!(split(r#""a, \"b,",it's,'c,d',"#), [r#""a, \"b,""#, "it's", "'c,d'", ""]);
    }

    #[test]
    fn every_combination_has_a_folder_of_its_own() {
        let varied = ["train.lr=1,2".into(), "model.name=../a,.._a".into()];
        let arms = combine(&["A+b".into()], &varied).unwrap();
        assert_eq!(arms[3].name, "a+b+train.lr=2+model.name=.._a");
        assert!(arms.len() == 4 && arms[0].name.starts_with("a+b+train.lr=1+model.name=.._a-"));
    }
}
