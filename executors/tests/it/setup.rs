//! Registration, settings and advice.

use executors::PythonConfig;
use rlcore::{BadInput, registry};

use crate::{PYTHON, sandbox, sandbox_with};

#[tokio::test]
async fn python_is_registered_and_works() {
    assert!(registry::names("executors").contains(&"python"));
    assert!(registry::names("sandbox").contains(&"landlock"));
    assert!(["Python", "py", "python3"].iter().all(|name| PYTHON.supports(name)));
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
    let error = sandbox_with("landlock", &["concurrency=0"]).err().unwrap();
    assert!(error.is::<BadInput>() && error.to_string().contains("`concurrency` is 0"), "{error}");
}

#[test]
fn a_resume_may_change_every_landlock_key() {
    let keys = registry::defaults("sandbox", "landlock").unwrap();
    for key in keys.as_object().unwrap().keys() {
        for table in ["sandbox.landlock", "sandbox.container.landlock"] {
            assert!(registry::is_operational(&format!("{table}.{key}")), "{table}.{key}");
        }
    }
}
