//! Progress bars on stderr, and output that does not tear them.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Runs `write` with the bars out of its way.
pub fn suspend<R>(write: impl FnOnce() -> R) -> R {
    BARS.suspend(write)
}

/// A bar that shows only on a terminal, and goes when it is dropped. Endless work has no `len`.
pub fn bar(label: &'static str, len: Option<u64>) -> ProgressBar {
    let (bar, template) = match len {
        Some(len) => {
            (ProgressBar::new(len), "{prefix} {bar:24} {pos}/{len}, {eta} left {wide_msg}")
        }
        None => (ProgressBar::no_length(), "{prefix} {spinner} {pos} in {elapsed} {wide_msg}"),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar =
        BARS.add(bar.with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear));
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}
