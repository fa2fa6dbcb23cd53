//! Comparing results, as every verdict does.

/// Whether two outputs have the same tokens in the same order.
///
/// The tolerance applies only where the expected token is a decimal fraction. So integers of any
/// size are exact, and so are strings of digits such as `007`.
pub fn same_tokens(expected: &str, found: &[u8], tolerance: f64) -> bool {
    let Ok(found) = str::from_utf8(found) else { return false };
    let mut found = found.split_ascii_whitespace();
    let same = |token| found.next().is_some_and(|found| same_token(token, found, tolerance));
    expected.split_ascii_whitespace().all(same) && found.next().is_none()
}

/// Whether `found` is within `tolerance` of `expected`, absolutely or relatively.
pub fn close(expected: f64, found: f64, tolerance: f64) -> bool {
    if !expected.is_finite() || !found.is_finite() {
        return expected == found || (expected.is_nan() && found.is_nan());
    }
    (expected - found).abs() <= tolerance * expected.abs().max(1.0)
}

fn same_token(expected: &str, found: &str, tolerance: f64) -> bool {
    if expected == found {
        return true;
    }
    // A bare `e` is not enough: `12e4` may be hexadecimal.
    let fraction = [".", "e-", "e+", "E-", "E+"].iter().any(|mark| expected.contains(mark));
    let number = |token: &str| token.parse::<f64>().ok().filter(|number| number.is_finite());
    fraction && number(expected).zip(number(found)).is_some_and(|(e, f)| close(e, f, tolerance))
}
