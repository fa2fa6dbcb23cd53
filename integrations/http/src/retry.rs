//! Which failures are retried, and after how long.

use std::time::{Duration, SystemTime};

use anyhow::{Error, Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{RequestBuilder, Response};

/// The jitter adds up to as much again, so requests that failed together do not return together.
const POLICY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(8))
    .with_jitter();

/// Why an attempt gave no result. `?` makes an error [`AttemptError::Final`].
#[derive(Debug)]
pub enum AttemptError {
    /// The server is away or broken. Another is tried, or this one later.
    Down(Error),
    /// It works, and asks us to come back after this long.
    Busy(Duration),
    /// Trying again would not help.
    Final(Error),
}

/// Sends a request once. A failure that may pass is an error, and any other status is the caller's.
pub async fn send(request: RequestBuilder) -> Result<Response, AttemptError> {
    let sent = request.send().await;
    let response = sent.map_err(|error| AttemptError::Down(error.without_url().into()))?;
    match (response.status().as_u16(), retry_after(response.headers())) {
        (429 | 503, Some(wait)) => Err(AttemptError::Busy(wait)),
        (408 | 429 | 500 | 502..=504, _) => Err(AttemptError::Down(anyhow!(response.status()))),
        _ => Ok(response),
    }
}

/// Runs `attempt` until it gives a result, and at most `attempts` times.
pub async fn retry<T, F>(attempts: usize, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T, AttemptError>>,
{
    let retried = attempt
        .retry(POLICY.with_max_times(attempts.saturating_sub(1)))
        .when(|error| !matches!(error, AttemptError::Final(_)))
        .adjust(|error, pause| match error {
            AttemptError::Busy(wait) => pause.and(Some(*wait)),
            _ => pause,
        });
    retried.await.map_err(|error| match error {
        AttemptError::Down(error) | AttemptError::Final(error) => error,
        AttemptError::Busy(wait) => anyhow!("the server asks to wait {} s", wait.as_secs()),
    })
}

/// The pauses of [`retry`] without end, for a caller who decides when to give up.
pub fn backoff() -> impl Iterator<Item = Duration> + Send + Sync {
    POLICY.without_max_times().build()
}

/// The `Retry-After` header, which holds seconds or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let parse =
            |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(parse("1.5"), Some(Duration::from_millis(1500)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
        assert!((90..=100).contains(&parse(&date).unwrap().as_secs()));
        assert_eq!(["-1", "NaN", "1e99", "soon"].map(parse), [None; 4]);
    }

    #[tokio::test]
    async fn only_a_failure_that_may_pass_is_retried_and_no_wait_follows_the_last() {
        type Failure = fn(usize) -> AttemptError;
        let cases: [(Failure, usize); 3] = [
            (|_| AttemptError::Down(anyhow!("away")), 3),
            (|call| AttemptError::Busy(Duration::from_secs(if call == 3 { 3600 } else { 0 })), 3),
            (|_| AttemptError::Final(anyhow!("refused")), 1),
        ];
        for (failure, expected) in cases {
            let mut calls = 0;
            let retried = retry::<(), _>(3, || {
                calls += 1;
                std::future::ready(Err(failure(calls)))
            });
            assert!(tokio::time::timeout(Duration::from_secs(60), retried).await.unwrap().is_err());
            assert_eq!(calls, expected);
        }
    }
}
