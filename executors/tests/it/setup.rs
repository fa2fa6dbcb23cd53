//! Registration, settings and advice.

use executors::{LandlockConfig, PythonConfig};
use rlcore::{BadInput, registry};

use crate::{PYTHON, sandbox};

#[tokio::test]
async fn python_is_registered_and_works() {
    assert!(registry::names("executors").contains(&"python"));
    assert!(registry::names("sandbox").contains(&"landlock"));
    assert!(["Python", "py", "python3"].iter().all(|name| PYTHON.speaks(name)));
    PYTHON.check(&*sandbox()).await.unwrap();
}

#[tokio::test]
async fn a_missing_or_wrong_interpreter_gets_advice() {
    for interpreter in ["/no/such/python", "true"] {
        let mut config = PythonConfig::default();
        config.interpreter = interpreter.into();
        let error = config.init().check(&*sandbox()).await.unwrap_err().to_string();
        assert!(error.contains(interpreter), "{error}");
        assert!(error.contains("executors.python.interpreter"), "{error}");
    }
}

#[test]
fn a_concurrency_of_zero_is_refused() {
    let mut config = LandlockConfig::default();
    config.concurrency = Some(0);
    assert!(config.init().is_err_and(|error| error.is::<BadInput>()));
}
