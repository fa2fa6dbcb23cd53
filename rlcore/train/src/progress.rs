//! Progress bars on stderr, and output that does not tear them.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Runs `write` with the bars out of its way.
pub fn suspend<R>(write: impl FnOnce() -> R) -> R {
    BARS.suspend(write)
}

/// Lines of text below the bars, which show only on a terminal, and go when it is dropped.
#[derive(Default)]
pub struct Footer(Vec<ProgressBar>);

impl Footer {
    /// Replaces its lines. Each is cut to the terminal's width.
    pub fn show(&mut self, lines: &[String]) {
        let style = ProgressStyle::with_template("{wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        self.0.resize_with(lines.len(), || {
            let line = ProgressBar::hidden().with_style(style.clone());
            BARS.add(line.with_finish(ProgressFinish::AndClear))
        });
        self.0.iter().zip(lines).for_each(|(bar, line)| bar.set_message(line.clone()));
    }

    /// Whether there is no terminal to show it on.
    pub fn is_hidden(&self) -> bool {
        BARS.is_hidden()
    }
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
    let bar = bar.with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear);
    let bar = BARS.insert(0, bar);
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}
