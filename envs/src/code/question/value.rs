//! The value of a formula, at a point that gives each of its variables a value.
//!
//! Two formulas that agree at a few arbitrary points are the same, which needs no algebra.

use std::f64::consts::{E, PI};

use num_complex::Complex64;

/// The largest whose factorial is finite.
const MAX_FACTORIAL: f64 = 170.0;
const FUNCTIONS: [&str; 9] =
    ["\\sin", "\\cos", "\\tan", "\\cot", "\\sec", "\\csc", "\\ln", "\\log", "\\exp"];
const VARIABLES: [&str; 9] =
    ["\\alpha", "\\beta", "\\gamma", "\\delta", "\\theta", "\\lambda", "\\mu", "\\phi", "\\omega"];

struct Parser<'a> {
    rest: &'a [String],
    point: u8,
}

/// `None` if `tokens` are no formula that this knows, or have no finite value.
pub(super) fn evaluate(tokens: &[String], point: u8) -> Option<Complex64> {
    let mut parser = Parser { rest: tokens, point };
    let value = parser.sum()?;
    (parser.rest.is_empty() && value.is_finite()).then_some(value)
}

/// The crate's own needs a feature that would also change how burn is built.
pub(super) fn norm(value: Complex64) -> f64 {
    value.re.hypot(value.im)
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.rest.first().map_or("", String::as_str)
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = self.rest.get(1..).unwrap_or_default();
        token
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_next = self.peek() == token;
        if is_next {
            self.next();
        }
        is_next
    }

    fn sum(&mut self) -> Option<Complex64> {
        let mut sum = self.product()?;
        while matches!(self.peek(), "+" | "-") {
            sum += self.product()?;
        }
        Some(sum)
    }

    fn product(&mut self) -> Option<Complex64> {
        let mut product = self.signed()?;
        loop {
            if matches!(self.peek(), "" | "+" | "-" | ")" | "]" | "}" | "|") {
                return Some(product);
            } else if self.eat("/") {
                product /= self.signed()?;
            } else {
                self.eat("*");
                product *= self.signed()?;
            }
        }
    }

    fn signed(&mut self) -> Option<Complex64> {
        if self.eat("-") {
            // Negating would give the imaginary part a sign, and turn a root's.
            return Some(Complex64::ZERO - self.signed()?);
        }
        if self.eat("+") { self.signed() } else { self.power() }
    }

    fn power(&mut self) -> Option<Complex64> {
        let mut base = self.atom()?;
        if self.eat("!") {
            base = factorial(base)?.into();
        }
        if !self.eat("^") {
            return Some(base);
        }
        // Plain text has `2^10` and `2^-1`.
        let exponent = if self.peek() == "{" { self.atom()? } else { self.signed_literal()? };
        let is_whole = exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() < 1e9;
        Some(if is_whole { base.powi(exponent.re as i32) } else { raise(base, exponent) })
    }

    fn signed_literal(&mut self) -> Option<Complex64> {
        let sign = if self.eat("-") { -1.0 } else { 1.0 };
        Some(sign * if is_digit(self.peek()) { self.digits()?.into() } else { self.atom()? })
    }

    fn atom(&mut self) -> Option<Complex64> {
        if is_digit(self.peek()) || self.peek() == "." {
            return self.number();
        }
        match self.next() {
            "(" => self.enclosed(")"),
            "[" => self.enclosed("]"),
            "{" => self.enclosed("}"),
            "|" => Some(norm(self.enclosed("|")?).into()),
            "\\frac" => Some(self.argument()? / self.argument()?),
            "\\sqrt" => self.root(),
            "\\binom" => {
                let all = self.argument()?;
                let chosen = self.argument()?;
                let ways = factorial(all)? / factorial(chosen)? / factorial(all - chosen)?;
                Some(ways.round().into())
            }
            "\\pi" => Some(PI.into()),
            "e" => Some(E.into()),
            "i" => Some(Complex64::I),
            name if FUNCTIONS.contains(&name) => self.function(name),
            name if VARIABLES.contains(&name) || name.starts_with(char::is_alphabetic) => {
                let subscript = if self.eat("_") { self.argument()?.re } else { 0.0 };
                let hash = blake3::hash(format!("{name} {subscript} {}", self.point).as_bytes());
                let [high, low, ..] = *hash.as_bytes();
                // One point is negative, which tells `x` from `|x|`.
                let sign = if self.point == 0 { -1.0 } else { 1.0 };
                Some((sign * (0.6 + f64::from(u16::from_be_bytes([high, low])) / 65_537.0)).into())
            }
            _ => None,
        }
    }

    /// A whole number that a fraction of whole numbers follows is a mixed number.
    fn number(&mut self) -> Option<Complex64> {
        let whole = self.digits()?;
        let mut ahead = Parser { ..*self };
        if whole.fract() == 0.0
            && self.peek() == "\\frac"
            && let Some(fraction) = ahead.atom()
            && is_fraction(&self.rest[..self.rest.len() - ahead.rest.len()])
        {
            self.rest = ahead.rest;
            return Some(whole + fraction);
        }
        Some(whole.into())
    }

    fn digits(&mut self) -> Option<f64> {
        let len = self.rest.iter().take_while(|token| is_digit(token) || *token == ".").count();
        let (digits, rest) = self.rest.split_at(len);
        self.rest = rest;
        digits.concat().parse().ok()
    }

    fn enclosed(&mut self, closer: &str) -> Option<Complex64> {
        self.sum().filter(|_| self.eat(closer))
    }

    /// A command takes one digit, as in `\frac12`.
    fn argument(&mut self) -> Option<Complex64> {
        if is_digit(self.peek()) {
            self.next().parse::<f64>().ok().map(Into::into)
        } else {
            self.atom()
        }
    }

    fn root(&mut self) -> Option<Complex64> {
        let degree = if self.eat("[") { self.enclosed("]")?.re } else { 2.0 };
        let value = self.signed_literal()?;
        if value.im == 0.0 && degree % 2.0 == 1.0 {
            return Some((value.re.signum() * value.re.abs().powf(degree.recip())).into());
        }
        Some(raise(value, degree.recip().into()))
    }

    fn function(&mut self, name: &str) -> Option<Complex64> {
        let base = if self.eat("_") { self.argument()?.re } else { 10.0 };
        let exponent = if self.eat("^") { self.argument()?.re } else { 1.0 };
        let is_enclosed = matches!(self.peek(), "(" | "{");
        let mut value = if is_enclosed { self.atom()? } else { self.power()? };
        // As in `\sin 2x`.
        while !is_enclosed
            && (self.peek().starts_with(char::is_alphabetic) || VARIABLES.contains(&self.peek()))
        {
            value *= self.power()?;
        }
        let value = (value.im == 0.0).then_some(value.re)?;
        let result = match name {
            "\\sin" => value.sin(),
            "\\cos" => value.cos(),
            "\\tan" => value.tan(),
            "\\cot" => value.tan().recip(),
            "\\sec" => value.cos().recip(),
            "\\csc" => value.sin().recip(),
            "\\exp" => value.exp(),
            // Its variables are negative at one point.
            "\\ln" => value.abs().ln(),
            _ => value.abs().log(base),
        };
        // An exponent of -1 would mean the inverse function.
        (exponent > 0.0).then(|| result.powf(exponent).into())
    }
}

/// The principal value.
fn raise(base: Complex64, exponent: Complex64) -> Complex64 {
    let logarithm = exponent * Complex64::new(norm(base).ln(), base.im.atan2(base.re));
    Complex64::new(logarithm.im.cos(), logarithm.im.sin()) * logarithm.re.exp()
}

/// Whether `tokens` are `\frac` with two whole numbers.
fn is_fraction(tokens: &[String]) -> bool {
    tokens.iter().skip(1).all(|token| is_digit(token) || token == "{" || token == "}")
}

fn is_digit(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_digit())
}

fn factorial(value: Complex64) -> Option<f64> {
    let is_whole = value.im == 0.0 && value.re.fract() == 0.0;
    let is_valid = is_whole && (0.0..=MAX_FACTORIAL).contains(&value.re);
    is_valid.then(|| (1..=value.re as u32).map(f64::from).product())
}
