//! What a bad config is refused with.

use rlcore::config::Sources;

use crate::fakes::{config, refusal};

/// The refusal of each `--set` flag, a line each.
fn flags(assignments: &[&str]) -> String {
    assignments.iter().map(|flag| line(refusal(config("", &[flag])))).collect()
}

/// The refusal of each file, a line each.
fn files(texts: &[&str]) -> String {
    texts.iter().map(|text| line(refusal(config(text, &[])))).collect()
}

/// Lists of valid names grow with every new setting, so they are cut.
fn line(message: String) -> String {
    format!("{}\n", message.split(" Valid: ").next().unwrap())
}

#[test]
fn unknown_keys_get_the_nearest_name_at_every_depth() {
    insta::assert_snapshot!(flags(&[
        "sed=1",
        "trian.lr=1",
        "reward.pass.weight=1",
        "train.stpes=1",
        "train.zzz=1",
        "model.nmae=x",
        "model.lora.rnak=1",
        "env.us=repair",
        "env.singleturn.turns=1",
        "env.single_turn.turn=1",
        "rewards.pass.wieght=1",
    ]), @r"
    `sed` (from --set): unknown key `sed`. Did you mean `seed`?
    `trian` (from --set): unknown key `trian`. Did you mean `train`?
    `reward` (from --set): unknown key `reward`. Did you mean `rewards`?
    `train.stpes` (from --set): unknown key `stpes`. Did you mean `steps`?
    `train.zzz` (from --set): unknown key `zzz`.
    `model.nmae` (from --set): unknown key `nmae`. Did you mean `name`?
    `model.lora.rnak` (from --set): unknown key `rnak`. Did you mean `rank`?
    `env.us` (from --set): unknown key `us`. Did you mean `use`?
    `env.singleturn` (from --set): unknown key `singleturn`. Did you mean `single_turn`?
    `env.single_turn.turn` (from --set): unknown key `turn`. Did you mean `turns`?
    `rewards.pass.wieght` (from --set): unknown key `wieght`. Did you mean `weight`?
    ");
    insta::assert_snapshot!(refusal(config("[default.model.lora]\nr = 1", &[])), @"`model.lora.r` (from run.toml [default]): unknown key `r`. Did you mean `rank`? Valid: alpha, dropout, rank");
}

#[test]
fn a_key_of_trl_gets_ours() {
    for (said, ours) in [
        (flags(&["learning_rate=1"]), "train.lr"),
        (flags(&["train.beta=0"]), "algorithm.grpo.kl_coef"),
        (flags(&["sampling.num_generations=8"]), "sampling.group_size"),
        (files(&["[default]\nlearning_rate = 1"]), "train.lr"),
    ] {
        assert!(said.contains(&format!("Did you mean `{ours}`?")), "{said}");
    }
    assert!(!flags(&["env.single_turn.max_steps=1"]).contains("TRL"));
}

#[test]
fn a_plugin_that_accepts_unknown_keys_is_guarded_all_the_same() {
    insta::assert_snapshot!(files(&[
        "[default.env]\nuse = 'careless'\ncareless.retrys = 1",
        "[default.env]\nuse = 'careless'\ncareless.retries.retrys = 1",
    ]), @r"
    `env.careless.retrys` (from run.toml [default]): unknown key `retrys`. Did you mean `retries`?
    `env.careless.retries.retrys` (from run.toml [default]): unknown key `retrys`. Did you mean `retries`?
    ");
}

#[test]
fn unknown_profiles_plugins_and_values_get_the_nearest_name() {
    let profile = Sources::text("run.toml", "[default]\n[smoke]").unwrap().profile("smok");
    insta::assert_snapshot!(refusal(profile), @"unknown profile `smok`. Did you mean `smoke`? Valid: default, smoke");
    insta::assert_snapshot!(refusal(config("", &["rewards.lenght.weight=1"])), @"`rewards.lenght` (from --set): unknown `rewards` plugin `lenght`. Did you mean `length`? Valid: length, pass. A plugin from another crate is linked only if the binary has `use that_crate as _;`");
    insta::assert_snapshot!(flags(&["env.use=repiar", "executors.use=['python']", "device=cdua"]), @r"
    `env.use` (from --set): unknown `env` plugin `repiar`. Did you mean `repair`?
    `executors.use` (from --set): unknown `executors` plugin `python`.
    `device` (from --set): unknown value `cdua`. Did you mean `cuda`?
    ");
}

#[test]
fn values_out_of_range_are_refused() {
    insta::assert_snapshot!(flags(&[
        "model.lora.rank=0",
        "model.lora.dropout=0.1",
        "model.name=",
        "sampling.top_p=1.1",
        "sampling.temperature=-1",
        "sampling.stop=['']",
        "train.lr=nan",
        "train.lr=1e999",
        "train.steps=-2",
        "train.minibatches=0",
        "limits.seconds=0",
        "seed=18446744073709551615",
        "prompt.template=Solve it.",
        "rewards.pass.weight=1e39",
        "env.single_turn.turns=11",
    ]), @r#"
    `model.lora.rank` is 0 (from --set), but must be from 1 to 4096
    `model.lora.dropout` is 0.1 (from --set), but must be 0: with dropout the trainer's log-probs would differ from the sampler's
    `model.name` is empty (from --set), but must be a Hub id or a folder
    `sampling.top_p` is 1.1 (from --set), but must be above 0 and at most 1
    `sampling.temperature` is -1 (from --set), but must be 0, or from 0.0001 to 100
    `sampling.stop` is [""] (from --set), but must be free of empty strings
    `train.lr` is NaN (from --set), but must be a finite number
    `train.lr` is inf (from --set), but must be a finite number
    `train.steps` is -2 (from --set), but must be 0 or more, or -1 for an endless run
    `train.minibatches` is 0 (from --set), but must be from 1 to 65536
    `limits.seconds` is 0 (from --set), but must be above 0 and at most 86400
    `seed` is 18446744073709551615 (from --set), but must be below 2^63
    `prompt.template` is "Solve it." (from --set), but must be a text that holds {prompt}
    `rewards.pass.weight` is 1e39 (from --set), but must be a finite number
    in `env.single_turn`: `turns` is 11, but must be at most 10
    "#);
}

#[test]
fn values_of_the_wrong_type_are_refused() {
    insta::assert_snapshot!(flags(&[
        "train.lr=fast",
        "train.lr=",
        "train.lr.peak=1",
        "train.batch_size=-1",
        "train.batch_size=1.5",
        "train.steps=many",
        "eval.greedy=maybe",
        "sampling.stop=end",
        "sampling.stop=[1]",
        "train=1",
        "model.lora=[4]",
        "device=[]",
        "env=repair",
        "env.use=['repair']",
        "executors.use=python",
        "rewards.pass=1",
        "rewards.pass.weight=high",
    ]), @r#"
    `train.lr` (from --set): found "fast", but expected a number
    `train.lr` (from --set): found "", but expected a number
    `train.lr` (from --set): found a table, but expected a number
    `train.batch_size` (from --set): found -1, but expected a whole number, 0 or more
    `train.batch_size` (from --set): found 1.5, but expected a whole number, 0 or more
    `train.steps` (from --set): found "many", but expected a whole number
    `eval.greedy` (from --set): found "maybe", but expected true or false
    `sampling.stop` (from --set): found "end", but expected a list, such as ["a", "b"]
    `sampling.stop` (from --set): found 1, but expected a string
    `train` (from --set): found "1", but expected a table
    `model.lora` (from --set): found a list, but expected a table
    `device` (from --set): found a list, but expected a name
    `env` is "repair" (from --set), but must be a table. Set a key in it: `env.KEY`
    `env.use` (from --set): found a list, but expected a string
    `executors.use` (from --set): found "python", but expected a list, such as ["a", "b"]
    `rewards.pass` is "1" (from --set), but must be a table. Set a key in it: `rewards.pass.KEY`
    `rewards.pass.weight` (from --set): found "high", but expected a number
    "#);
}

#[test]
fn malformed_flags_are_refused() {
    insta::assert_snapshot!(flags(&["train.lr", "=1", "train..lr=1", "sampling.stop=[a]"]), @r#"
    `--set train.lr` has no value. Write KEY=VALUE
    `` (from --set) is not a key. Write it like `train.lr`
    `train..lr` (from --set) is not a key. Write it like `train.lr`
    `sampling.stop`: [a] is not a list. Write it like ["a", "b"], or quote it as text
    "#);
}

#[test]
fn a_flag_for_an_unselected_plugin_is_refused() {
    insta::assert_snapshot!(flags(&["env.repair.turns=1"]), @r#"`env.repair` (from --set) would have no effect: `env.use` is "single_turn". Set `env.use` to `repair` too"#);
    assert!(config("", &["env.repair.turns=1", "env.use=repair"]).is_ok());
    assert!(config("[default]\nenv.repair.turns = 1", &[]).is_ok());
}

#[test]
fn files_that_would_be_ignored_or_misread_are_refused() {
    insta::assert_snapshot!(files(&[
        "seed = 1",
        "[train]\nlr = 1",
        "[trian]\nlr = 1",
        "[defualt]\nseed = 1",
        "[fast]\n[FAST]",
        "version = 2",
        "version = 'one'",
        "[default]\nseed = ",
    ]), @r#"
    run.toml: `seed` stands outside any profile. Put it under `[default]`, or write its table as `[default.seed]`
    run.toml: `train` stands outside any profile. Put it under `[default]`, or write its table as `[default.train]`
    `lr` (from run.toml [trian]): unknown key `lr`.
    run.toml [defualt]: this profile applies only when it is selected. Did you mean `[default]`? If not, give it a name less like that
    run.toml: two profiles are named `fast`, but for letter case. Rename one
    run.toml: `version` is 2, and this release reads version 1. Upgrade Temper
    run.toml: `version` is "one", and this release reads version 1. Upgrade Temper
    run.toml: TOML parse error at line 2, column 8
      |
    2 | seed = 
      |        ^
    "#);
    assert!(
        refusal(Sources::file("no-such.toml".as_ref())).starts_with("cannot read no-such.toml")
    );
}

#[test]
fn two_plugins_of_one_name_are_refused() {
    let error = config("", &["env.use=twin"]).err().unwrap();
    insta::assert_snapshot!(format!("{error:#}"), @"`env.use` (from --set): two linked `env` plugins are named `twin`. Rename one");
}
