//! The choice among servers, which the sandbox and the samplers share. No address here is contacted.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::anyhow;
use rlcore::BadInput;
use temper_http::{AttemptError, Fleet};

const A: &str = "http://a";
const B: &str = "http://b";

fn two(outage_seconds: f64) -> Fleet {
    Fleet::new("table", &[format!("{A}/"), B.into()], None, outage_seconds).unwrap()
}

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect(what);
}

async fn chosen(fleet: &Fleet, key: Option<u64>) -> String {
    fleet.call(key, async |url| Ok(url)).await.unwrap()
}

#[tokio::test]
async fn the_least_loaded_server_is_next() {
    let fleet = two(0.0);
    assert_eq!([chosen(&fleet, None).await, chosen(&fleet, None).await], [A, B]);
    let meanwhile = async |url| Ok([url, chosen(&fleet, None).await, chosen(&fleet, None).await]);
    assert_eq!(fleet.call(None, meanwhile).await.unwrap(), [A, B, B]);
}

#[tokio::test]
async fn a_key_stays_on_its_server_until_that_is_down() {
    let fleet = two(0.0);
    let meanwhile =
        async |url| Ok([url, chosen(&fleet, Some(1)).await, chosen(&fleet, Some(2)).await]);
    assert_eq!(fleet.call(Some(1), meanwhile).await.unwrap(), [A, A, B]);
    let only_b =
        async |url| if url == A { Err(AttemptError::Down(anyhow!("away"))) } else { Ok(url) };
    assert_eq!(fleet.call(Some(1), only_b).await.unwrap(), B);
    eventually("the first is tried again", async || chosen(&fleet, None).await == A).await;
    assert_eq!(chosen(&fleet, Some(1)).await, B);
}

#[tokio::test]
async fn an_outage_is_waited_out_for_so_long_and_a_busy_server_for_ever() {
    // How often it was tried, if the first five tries miss.
    let tried = async |fleet: Fleet, miss: fn() -> AttemptError| {
        let tries = Mutex::new(0);
        let attempt = async |_| {
            let mut tries = tries.lock().unwrap();
            *tries += 1;
            if *tries <= 5 { Err(miss()) } else { Ok(()) }
        };
        let result = fleet.call(None, attempt).await.map_err(|error| format!("{error:#}"));
        (tries.into_inner().unwrap(), result)
    };
    let down = || AttemptError::Down(anyhow!("away"));
    assert_eq!(tried(two(600.0), down).await, (6, Ok(())));
    assert_eq!(tried(two(0.0), || AttemptError::Busy(Duration::ZERO)).await, (6, Ok(())));
    let gave_up = "no server of `table` has answered for 0 s (`outage_seconds`): http://b: away";
    assert_eq!(tried(two(0.0), down).await, (2, Err(gave_up.into())));
    let refused = tried(two(600.0), || AttemptError::Final(anyhow!("no"))).await;
    assert_eq!(refused, (1, Err("http://a: no".into())));
}

#[tokio::test]
async fn a_call_tries_the_servers_that_rest_before_it_gives_up() {
    let fleet = two(0.0);
    let away = async |_| Err::<(), _>(AttemptError::Down(anyhow!("away")));
    assert!(fleet.call(None, away).await.is_err());
    let only_b =
        async |url| if url == A { Err(AttemptError::Down(anyhow!("away"))) } else { Ok(url) };
    assert_eq!(fleet.call(None, only_b).await.unwrap(), B);
}

#[tokio::test]
async fn the_file_of_servers_may_change() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("urls");
    let write = |text| std::fs::write(&file, text).unwrap();
    let open = || Fleet::new("table", &[], Some(&file), 600.0);
    assert!(format!("{:#}", open().err().unwrap()).contains("`table.urls_file`"));
    write("http://a\nb:80\n");
    let error = open().err().unwrap();
    assert!(error.is::<BadInput>() && format!("{error:#}").contains("urls:2"), "{error:#}");

    write("");
    let fleet = open().unwrap();
    let arrive = async { write("\u{feff}http://a/\r\n\r\n# a comment\r\n http://a \r\n") };
    assert_eq!(tokio::join!(chosen(&fleet, None), arrive).0, A);
    assert_eq!(fleet.urls(), [A]);
    write(B);
    eventually("the list changes", async || fleet.urls() == [B]).await;
}

#[test]
fn an_address_with_a_password_is_refused_and_not_repeated() {
    let error = Fleet::new("table", &["http://me:secret@a".into()], None, 0.0).err().unwrap();
    assert!(error.is::<BadInput>() && !format!("{error:#}").contains("secret"));
}
