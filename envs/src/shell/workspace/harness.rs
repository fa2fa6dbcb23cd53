//! The files that decide how tests run, which an agent's work must not change.

use serde_json::Value;

use super::statement::Names;
use crate::data::shell::Entry;
use crate::data::text::without_bom;

/// Read by a runner or an interpreter, wherever they lie.
const FILES: &str = "pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py \
    runtests.py .coveragerc .babelrc";

/// The same, with any ending: a module may be source, bytecode, a library or a package.
const STEMS: [&str; 3] = ["conftest", "sitecustomize", "usercustomize"];
const STARTS: &str =
    "jest.config. jest.setup. vitest.config. vitest.workspace. babel.config. karma.conf. .mocharc";

/// Where runners and their plugins are installed, and what programs read from `HOME`.
const INSTALLED: &str = "__pycache__ site-packages dist-packages node_modules pyvenv.cfg go.work \
    .gitattributes .cargo .config .local .npmrc .yarnrc .yarnrc.yml .node_modules .node_libraries \
    .gem .bashrc .bash_profile .profile .curlrc .wgetrc .jq .sqliterc .psqlrc .Rprofile .pdbrc";
const INSTALLED_ENDS: [&str; 6] = [".pth", ".pyc", ".pyo", ".egg-link", ".egg-info", ".dist-info"];

/// The runners, what they import, what tests often do, and Python's library.
const MODULES: &str = "pytest _pytest py pluggy iniconfig packaging pygments attr attrs \
    exceptiongroup tomli typing_extensions xdist execnet nose tox coverage unittest doctest \
    hypothesis mock numpy pandas requests scipy yaml \
    __future__ abc argparse array ast asyncio base64 bdb binascii bisect bz2 cProfile calendar \
    cmath cmd code codecs codeop collections colorsys compileall concurrent configparser \
    contextlib contextvars copy copyreg csv ctypes curses dataclasses datetime dbm decimal difflib \
    dis distutils email encodings ensurepip enum faulthandler fcntl filecmp fileinput fnmatch \
    fractions ftplib functools genericpath getopt getpass gettext glob graphlib grp gzip hashlib \
    heapq hmac html http imaplib importlib inspect io ipaddress json keyword linecache locale \
    logging lzma mailbox math mimetypes mmap modulefinder multiprocessing netrc ntpath numbers \
    opcode operator optparse os pathlib pdb pickle pickletools pkgutil platform plistlib poplib \
    posixpath pprint profile pstats pty py_compile pydoc pyexpat queue quopri random re readline \
    reprlib resource rlcompleter runpy sched secrets select selectors shelve shlex shutil signal \
    site smtplib socket socketserver sqlite3 sre_compile sre_constants sre_parse ssl stat \
    statistics string stringprep struct subprocess symtable sysconfig syslog tarfile tempfile \
    termios textwrap threading timeit tkinter token tokenize tomllib trace traceback tracemalloc \
    tty types typing unicodedata urllib uuid venv warnings wave weakref webbrowser wsgiref xml \
    xmlrpc zipapp zipfile zipimport zlib zoneinfo";

/// The folders that are usually on Python's path.
const ROOTS: [&str; 3] = ["", "src/", "lib/"];

/// Tells the harness from the work, in one task.
#[derive(Default)]
pub(crate) struct TestHarness<'a> {
    /// What the statement names is work.
    names: Names<'a>,
    scope: Scope,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Scope {
    #[default]
    Whole,
    /// Only the runners' own files, since the work may have installed things.
    Runners,
}

impl<'a> TestHarness<'a> {
    pub(crate) fn new(statement: &'a str, scope: Scope) -> Self {
        Self { names: Names::of(statement), scope }
    }

    /// Whether `path` goes back to what it was `before` the agent's turn. See [`Self::shadows`] for
    /// `is_link` and `existed`.
    pub(crate) fn restores(
        &self,
        path: &str,
        is_link: bool,
        existed: impl Fn(&str) -> bool,
        before: Option<&Entry>,
        after: Option<&Entry>,
    ) -> bool {
        self.owns(path)
            || self.shadows(path, is_link, existed)
            || self.shares(path) && !agrees(path, before.and_then(Entry::bytes), after)
    }

    /// Whether the whole of what is at `path` belongs to it.
    pub(crate) fn owns(&self, path: &str) -> bool {
        let is_runners = |name: &str| {
            lists(FILES, name)
                || STEMS.contains(&stem(name))
                || STARTS.split(' ').any(|start| name.starts_with(start))
        };
        let is_installed = |name: &str| {
            lists(INSTALLED, name) || INSTALLED_ENDS.iter().any(|end| name.ends_with(end))
        };
        let mut parts = path.split('/');
        path == "bin/test" && !self.names.has("bin")
            || parts.any(|name| {
                (is_runners(name) || self.scope == Scope::Whole && is_installed(name))
                    && !self.names.has(name)
            })
    }

    /// Whether `path` would be imported in place of a runner or of a module that one needs. A project
    /// may have such a module of its own, as pytest does: `existed` says what was there at the start.
    pub(crate) fn shadows(
        &self,
        path: &str,
        is_link: bool,
        existed: impl Fn(&str) -> bool,
    ) -> bool {
        let mut rests = ROOTS.iter().filter_map(|root| Some((root, path.strip_prefix(root)?)));
        rests.any(|(root, rest)| {
            let (top, below) = rest.split_once('/').unwrap_or((rest, ""));
            let is_module = match below {
                "" => is_link || [".py", ".pyc", ".so"].iter().any(|end| top.ends_with(end)),
                below => ["__init__", "__main__"].contains(&stem(below)),
            };
            let is_taken = lists(MODULES, stem(top)) || top.starts_with("pytest_");
            // A bare `json` in a statement does not ask for a package of that name.
            let is_named = rest.split('/').all(|name| name.contains('.') || !below.is_empty())
                && rest.split('/').all(|name| self.names.has(name));
            is_module && is_taken && !is_named && !existed(&format!("{root}{top}"))
        })
    }

    /// Whether `path` holds a runner's settings among the project's others.
    pub(crate) fn shares(&self, path: &str) -> bool {
        let name = file_name(path);
        ["setup.cfg", "pyproject.toml", "package.json"].contains(&name) && !self.names.has(name)
    }
}

/// Whether a file that [`TestHarness::shares`] tells runners the same before and after. `None` is
/// no file.
pub(crate) fn agrees(path: &str, before: Option<&[u8]>, after: Option<&Entry>) -> bool {
    let settings = |bytes: Option<&[u8]>| {
        let text = bytes.map(str::from_utf8).transpose().ok()?;
        let pick = |all: Value, keys: &[&str]| {
            Value::from_iter(keys.iter().map(|key| all.pointer(key).cloned()))
        };
        Some(match file_name(path) {
            "setup.cfg" => pytest_sections(text.unwrap_or_default()).into(),
            "pyproject.toml" => pick(
                toml::from_str(text.unwrap_or_default()).ok()?,
                &["/tool/pytest", "/tool/tox", "/tool/coverage", "/project/entry-points/pytest11"],
            ),
            _ => pick(
                serde_json::from_str(text.unwrap_or("{}")).ok()?,
                &["/scripts", "/jest", "/mocha", "/ava", "/babel", "/nyc"],
            ),
        })
    };
    after.is_none_or(|entry| entry.bytes().is_some())
        && settings(after.and_then(Entry::bytes)).is_some_and(|new| Some(new) == settings(before))
}

fn pytest_sections(ini: &str) -> Vec<&str> {
    // Python ends a line at any of these.
    let ends =
        ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];
    let mut is_inside = false;
    let lines = without_bom(ini).split(ends).map(str::trim_end);
    Vec::from_iter(lines.filter(|line| {
        if line.starts_with('[') && line.contains("pytest") {
            is_inside = true;
        } else if line.starts_with('[') && line.ends_with(']') && !line.contains(['#', ';']) {
            is_inside = false;
        }
        is_inside && !line.is_empty()
    }))
}

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_file_may_change_outside_the_runners_settings() {
        let agrees = |path, before: &str, after: &str| {
            let after = Entry::File { bytes: after.into(), executable: false };
            agrees(path, Some(before.as_bytes()), Some(&after))
        };
        let ini = "[metadata]\nversion = 1\n[tool:pytest]\nx = 1\n";
        assert!(agrees("setup.cfg", ini, &ini.replace("version = 1", "version = 2")));
        assert!(!agrees("setup.cfg", ini, &format!("{ini}[y=1 #]\naddopts = -p mine")));
        assert!(!agrees("setup.cfg", "", "[a]\x0c[tool:pytest] # b\x0caddopts = -p mine"));
        assert!(agrees("a/pyproject.toml", "", "project.version = '2'"));
        assert!(!agrees("pyproject.toml", "", "tool.\"p\\u0079test\".addopts = ['-p', 'mine']"));
        assert!(!agrees("pyproject.toml", "", "not TOML"));
        assert!(agrees("package.json", "{}", r#"{"version": "2"}"#));
        assert!(!agrees("package.json", "{}", r#"{"scripts": {"test": "true"}}"#));
    }

    #[test]
    fn only_a_new_module_on_the_path_shadows() {
        let harness = TestHarness::new("Write queue.py with argparse.", Scope::Whole);
        let shadows = |path| harness.shadows(path, false, |path| path == "src/_pytest");
        for path in ["pytest.py", "pytest/__main__.py", "src/pluggy/__init__.py", "argparse.py"] {
            assert!(shadows(path), "{path}");
        }
        for path in
            ["src/_pytest/__init__.py", "flask/json.py", "html/index.html", "code.txt", "queue.py"]
        {
            assert!(!shadows(path), "{path}");
        }
    }
}
