//! The image and the test command of each repository in SWE-bench and SWE-Gym.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};

use super::{SweSpec, eval_script};

const SWE_BENCH: &str = "astropy/astropy django/django marshmallow-code/marshmallow \
    matplotlib/matplotlib mwaskom/seaborn pallets/flask psf/requests pvlib/pvlib-python \
    pydata/xarray pydicom/pydicom pylint-dev/astroid pylint-dev/pylint pytest-dev/pytest \
    pyvista/pyvista scikit-learn/scikit-learn sphinx-doc/sphinx sqlfluff/sqlfluff sympy/sympy";

const SWE_GYM: &str = "bokeh/bokeh conan-io/conan dask/dask facebookresearch/hydra getmoto/moto \
    iterative/dvc modin-project/modin pandas-dev/pandas project-monai/monai pydantic/pydantic \
    python/mypy";

/// The project is not installed again, so its folder goes before any installed copy. The arguments
/// come on stdin. xargs would hide the exit code, and `mapfile -d` is newer than some images. An id
/// may come from a test's own output, and name no file.
const START: &str = r#"export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONIOENCODING=utf8
export LANG=C.UTF-8 LC_ALL=C.UTF-8
while IFS= read -r -d '' argument; do
    case $argument in *.py) [ -e "$argument" ] || continue ;; esac
    set -- "$@" "$argument"
done
"#;

/// The image that the row's dataset publishes for it.
pub(crate) fn image(repo: &str, id: &str) -> Option<String> {
    let (owner, separator) = match () {
        () if lists(SWE_BENCH, repo) => ("swebench", "_1776_"),
        () if lists(SWE_GYM, repo) => ("xingyaoww", "_s_"),
        () => return None,
    };
    let name = id.to_lowercase().replace("__", separator);
    Some(format!("docker.io/{owner}/sweb.eval.x86_64.{name}:latest"))
}

/// A script that runs the row's tests and the `canary`, and the arguments that it reads.
pub(crate) fn command(spec: &SweSpec, canary: Option<&str>) -> Result<(String, Vec<String>)> {
    if let Some(script) = &spec.test_command {
        return Ok((script.clone(), Vec::new()));
    }
    if let Some(script) = &spec.eval_script {
        let advice = "`eval_script` marks no tests. Remove it, or add `test_command`";
        return Ok((eval_script::command(script).context(advice)?, Vec::new()));
    }
    let repo = spec.repo.as_deref().unwrap_or_default().to_lowercase();
    let mut patched = directives(spec.test_patch.as_deref().unwrap_or_default());
    patched.retain(|path| path.ends_with(".py"));
    // SWE-bench then names nothing, and so runs all of Django's tests.
    let runs_all = patched.is_empty() && spec.test_patch.is_some();
    patched.extend(listed_files(spec).into_iter().map(String::from));
    let mut files = Vec::from_iter(patched);
    let (runner, arguments) = match repo.as_str() {
        "django/django" => (
            "python tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
            if runs_all { Vec::new() } else { django_modules(spec, &files) },
        ),
        "sympy/sympy" => ("python bin/test -C --verbose", files),
        // A few files hold all of its thousands of cases.
        "python/mypy" => {
            let names = ids(spec).filter_map(|id| id.rsplit("::").next()?.split('[').next());
            files.extend(["-k".into(), Vec::from_iter(names.chain(canary)).join(" or ")]);
            ("pytest -rA -v --color=no -n0", files)
        }
        // Old releases do not know `-rA`, and a plugin may replace what it prints.
        _ if lists(SWE_BENCH, &repo) || lists(SWE_GYM, &repo) || spec.bug_patch.is_some() => {
            ("pytest -rA -v --color=no", files)
        }
        _ => bail!(
            "the test runner of `{}` is not known. Add `test_command`, such as \"pytest -rA\"",
            spec.repo.as_deref().unwrap_or("repo")
        ),
    };
    Ok((format!("{START}{runner} \"$@\""), arguments))
}

/// The files of `test_patch` that SWE-bench gives its runner.
pub(crate) fn directives(test_patch: &str) -> BTreeSet<String> {
    const DATA: [&str; 11] =
        [".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml"];
    let mut files = patched(test_patch);
    files.retain(|path| !path.starts_with('-') && !DATA.iter().any(|end| path.ends_with(end)));
    files
}

/// Whether our log parser reads what a row's `log_parser` does.
pub(crate) fn has_known_log(repo: Option<&str>, parser: &str) -> bool {
    ["pytest", "unittest", "django", "sympy"].iter().any(|runner| parser.contains(runner))
        || repo.is_some_and(|repo| lists(SWE_BENCH, repo) || lists(SWE_GYM, repo))
}

/// Whether listed tests call public sites.
pub(crate) fn calls_out(spec: &SweSpec) -> bool {
    match spec.repo.as_deref() {
        Some("psf/requests") => true,
        Some("sphinx-doc/sphinx") => ids(spec).any(|id| id.contains("test_build_linkcheck")),
        _ => false,
    }
}

/// The Python files that may hold the row's tests.
pub(crate) fn test_files(spec: &SweSpec) -> BTreeSet<String> {
    let mut files = patched(spec.test_patch.as_deref().unwrap_or_default());
    files.retain(|path| path.rsplit('/').next().is_some_and(|name| name.contains("test")));
    files.extend(listed_files(spec).into_iter().map(String::from).chain(spec.test_files.clone()));
    for module in django_modules(spec, &[]) {
        let path = module.replace('.', "/");
        files.extend([format!("{path}.py"), format!("tests/{path}.py")]);
    }
    files.retain(|path| path.ends_with(".py") && !path.ends_with("conftest.py"));
    files
}

/// The files that pytest's ids name.
pub(crate) fn listed_files(spec: &SweSpec) -> BTreeSet<&str> {
    let files = ids(spec).filter_map(|id| Some(id.split_once("::")?.0));
    files
        .filter(|file| file.contains('.') && !file.contains(' ') && !file.starts_with('-'))
        .collect()
}

/// The paths that a patch names, on either side.
pub(crate) fn patched(patch: &str) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for line in patch.lines() {
        let after = |starts: &[&str]| starts.iter().find_map(|start| line.strip_prefix(start));
        // A binary or empty file has only this line, whose two halves name the same path.
        let halves = after(&["diff --git "]).and_then(|both| both.get(both.len() / 2 + 1..));
        let sided = halves.or(after(&["--- ", "+++ "])).map(unquote);
        let sided =
            sided.as_ref().and_then(|path| path.strip_prefix("a/").or(path.strip_prefix("b/")));
        paths.extend(sided.map(String::from));
        paths.extend(after(&["rename from ", "rename to ", "copy to "]).map(unquote));
    }
    paths
}

/// Django's runner takes modules. A patch may change only models or data, so the ids name some too.
fn django_modules(spec: &SweSpec, files: &[String]) -> Vec<String> {
    let is_test = |path: &&String| path.rsplit('/').next().is_some_and(|n| n.starts_with("test"));
    let patched = files.iter().filter(is_test).filter_map(|path| {
        Some(path.strip_prefix("tests/")?.strip_suffix(".py")?.replace('/', "."))
    });
    let listed = ids(spec).filter_map(|id| {
        let (method, path) = id.strip_suffix(')')?.split_once(" (")?;
        let class = path.strip_suffix(&format!(".{method}")).unwrap_or(path);
        let is_name = |c: char| c.is_alphanumeric() || "._".contains(c);
        let is_id = method.starts_with("test") && method.chars().all(is_name);
        Some(class.rsplit_once('.').filter(|_| is_id && path.chars().all(is_name))?.0.to_owned())
    });
    Vec::from_iter(BTreeSet::from_iter(patched.chain(listed)))
}

/// Git quotes an unusual path as C does, and may follow a plain one with a tab.
fn unquote(text: &str) -> String {
    let Some(quoted) = text.strip_prefix('"') else {
        return text.split('\t').next().unwrap_or(text).into();
    };
    let mut bytes = quoted.bytes();
    let mut path = Vec::new();
    while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
        path.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(first @ b'0'..=b'3') => {
                bytes.by_ref().take(2).fold(first & 7, |value, digit| value << 3 | digit & 7)
            }
            Some(other) => other,
        });
    }
    String::from_utf8_lossy(&path).into()
}

fn ids(spec: &SweSpec) -> impl Iterator<Item = &str> {
    spec.fail_to_pass.iter().chain(&spec.pass_to_pass).map(String::as_str)
}

fn lists(repos: &str, repo: &str) -> bool {
    repos.split(' ').any(|listed| listed.eq_ignore_ascii_case(repo))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_names_binary_renamed_and_quoted_files() {
        let patch = "diff --git a/x y.png b/x y.png\nGIT binary patch\n\
            diff --git a/old.py b/newer.py\nrename from old.py\nrename to newer.py\n\
            diff --git \"a/\\303\\251\" \"b/\\303\\251\"\n--- /dev/null\n+++ b/t.py\t2020\n";
        assert_eq!(Vec::from_iter(patched(patch)), ["newer.py", "old.py", "t.py", "x y.png", "é"]);
    }

    #[test]
    fn django_gets_the_modules_of_the_patch_and_of_the_ids() {
        let spec = json!({
            "repo": "django/django",
            "base_commit": "",
            "test_patch": "+++ b/tests/admin/test_a.py\n+++ b/tests/admin/models.py\n",
            "FAIL_TO_PASS": ["test_b (forms.tests.B)", "A docstring (not.a.Class)"],
            "PASS_TO_PASS": ["test_c (auth.test_c.C.test_c)"],
        });
        let (_, modules) = command(&serde_json::from_value(spec).unwrap(), None).unwrap();
        assert_eq!(modules, ["admin.test_a", "auth.test_c", "forms.tests"]);
    }
}
