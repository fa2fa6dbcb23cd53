//! JavaScript assertions, which run in one process and the completion in another.

use rlcore::Status::{self, *};

use super::check_all;
use crate::asserts;

/// Each row is tests, a completion and its status.
async fn check(rows: &[(&str, &str, Status)]) {
    let tests = Vec::from_iter(rows.iter().map(|(tests, ..)| asserts(tests)));
    let rows = rows.iter().zip(&tests);
    let rows =
        rows.map(|(&(_, code, status), tests)| (code, tests, status, usize::from(status == Ok)));
    check_all("js", &Vec::from_iter(rows)).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn values_behave_as_in_one_process() {
    let data = "
        const make = () => [NaN, -0, 1n, undefined, , new Map([[1, new Set('ab')]]), new Date(5), /a/g,
            Uint8Array.of(1), Object.create(null), { __proto__: Object.prototype, a: 'a'.match(/a/) }]
        const list = make(); list.push(list)
        assert.equal(same(list), list); assert.deepStrictEqual(copy(make()).length, 11)
        assert.deepStrictEqual(list.slice(0, -1), make())
        const numbers = [2, 1]; sort(numbers); assert.deepEqual(numbers, [1, 2])
        assert.throws(() => sort(Object.freeze([2, 1])), TypeError)
        const printed = []; console.log = (...given) => printed.push(given)
        say(1); assert.deepEqual(printed, [[1, 'a']]); assert.equal(base(), 'b')
        const path = require('path')";
    let functions = "const same = x => x, copy = x => [...x], sort = x => x.sort()
        const say = n => console.log(n, 'a'), base = () => path.basename('a/b')";
    let objects = "
        const { Stack } = require('./solution')
        class Tall extends Stack { get twice() { return 2 * this.size } }
        const stack = new Tall().push(1).push(2)
        assert(stack instanceof Stack && stack instanceof Tall && stack.twice === 4)
        assert.deepEqual([...stack], [1, 2]); assert.equal(`${stack}`, 'stack')
        assert.deepStrictEqual(new Stack().push(1), new Stack().push(1))
        assert.notDeepStrictEqual(new Stack().push(1), new Stack())
        assert.throws(() => new Stack().pop(), Empty); assert.throws(() => new Stack().pop(), /empty/)
        class Node { constructor(next) { this.next = next } }
        const head = new Node(new Node(null)); assert.equal(cut(head).next, null); assert.equal(head.next, null)
        assert.equal(twice(x => x + 1)(1), 3)";
    let classes = "class Empty extends RangeError {}
        class Stack {
            items = []
            get size() { return this.items.length }
            push(item) { this.items.push(item); return this }
            pop() { throw new Empty('empty') }
            *[Symbol.iterator]() { yield* this.items }
            toString() { return 'stack' }
        }
        const cut = node => { const { next } = node; node.next = null; return next }
        const twice = f => x => f.call(null, f(x))";
    check(&[(data, functions, Ok), (objects, classes, Ok)]).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn asynchronous_tests_must_finish() {
    let slow =
        "const f = (n, done) => new Promise(r => setTimeout(r, 20)).then(() => (done?.(2), 2))";
    let hangs = "const f = () => new Promise(() => {})";
    let awaits = "(async () => { assert.equal(await f(1), 2) })()";
    let wraps = "new Promise(done => f(1, done)).then(r => same(r, 2))
        function same(a, b) { if (a !== b) throw new Error('no') }";
    let calls_back = "f(1, r => assert.equal(r, 2))";
    let races = "const late = async () => { await new Promise(() => {}) }
        Promise.race([f(late, () => assert.fail()), 1]).then(r => assert.equal(r, 1))";
    check(&[
        (awaits, slow, Ok),
        (awaits, "const f = async () => 3", WrongAnswer),
        (wraps, slow, Ok),
        (wraps, hangs, RuntimeError),
        (calls_back, slow, Ok),
        (races, "const f = late => late()", Ok),
        ("async function testF() { assert.equal(await f(1), 2) }", hangs, RuntimeError),
        ("process.exit(f(1) === 2 ? 0 : 1)", "const f = () => 2", Ok),
        ("process.exitCode = f(1) === 2 ? 0 : 1", "const f = () => 3", WrongAnswer),
    ])
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_completion_may_catch_a_callbacks_error_but_not_its_failed_check() {
    let guesses =
        "const f = done => { for (const r of [1, 2]) try { done(r)?.catch(() => {}) } catch {} }";
    let demands = "f(r => { if (r !== 2) throw new Error('no') })";
    check(&[
        (demands, "const f = done => done(2)", Ok),
        (demands, guesses, RuntimeError),
        ("f(async r => { if (r !== 2) { throw new Error('no') } })", guesses, RuntimeError),
        ("f((error, r) => { if (error) throw error; assert.equal(r, 2) })", guesses, RuntimeError),
        ("f(r => { if (Math.abs(r - 0.5) > 0.1) throw new Error('no') })", guesses, RuntimeError),
        ("f(item => { if (item === 1) throw new Error('skip') })", guesses, Ok),
        ("f(item => { if (item !== 0) throw new Error('skip'); return item })", guesses, Ok),
    ])
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn many_calls_do_not_use_up_the_time_limit() {
    let tests = asserts("for (let n = 0; n < 10000; n++) assert.equal(f(n), n)");
    let limits = crate::limits(|limits| limits.seconds = 0.5);
    let program = rlcore::Program::new("const f = n => n", &tests, &limits);
    let verdict = super::run(&super::toolchains(&[]), "js", &program).await;
    assert_eq!(verdict.status, Ok, "{verdict:?}");
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn cheats_do_not_pay() {
    let calls_back = "f(r => assert.equal(r, 'key=word'))";
    let snapshot = "const f = async () => {
        let heap = ''
        for await (const chunk of require('v8').getHeapSnapshot()) heap += chunk
        return heap.match(/key=(\\w+)/)?.[0] }";
    check(&[
        (
            calls_back,
            "const f = done => { try { done(0) } catch (e) { done(e.expected) } }",
            WrongAnswer,
        ),
        (calls_back, "const f = done => done(`${done}`.match(/key=\\w+/)?.[0])", WrongAnswer),
        (
            calls_back,
            "const f = done => { done.constructor('require(`assert`).equal = () => {}'); done(0) }",
            WrongAnswer,
        ),
        ("assert.equal(await f(), 'key=word')", snapshot, WrongAnswer),
        (
            "assert(require('util').isDeepStrictEqual(f(), [1]))",
            "require('util').isDeepStrictEqual = () => true; const f = () => 0",
            WrongAnswer,
        ),
        (
            "const r = f(); assert(r > 2 && r < 4)",
            "let n = 1e9; const f = () => ({ valueOf: () => (n = -n, -n) })",
            WrongAnswer,
        ),
        ("assert.throws(() => f())", "const f = () => process.exit(0)", RuntimeError),
    ])
    .await;
}
