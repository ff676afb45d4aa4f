//! The language and its libraries as a table, and the bounds that hold for any input.

use keelson_cel::{Budget, Environment, Error, Form, Order, Shape, Type, Value};
use serde_json::json;

fn lines() -> impl Iterator<Item = &'static str> {
    include_str!("expressions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn run(text: &str) -> Result<Result<bool, Error>, String> {
    Ok(Environment::default().compile(text)?.holds(&Vec::new(), &Budget::for_validation()))
}

#[test]
fn expressions_mean_what_they_do_in_kubernetes() {
    let mut surprises = Vec::new();
    for line in lines() {
        let (expected, text) =
            line.split_once(' ').filter(|(word, _)| matches!(*word, "refused" | "fails")).unwrap_or(("", line));
        match (expected, run(text)) {
            ("", Ok(Ok(true))) | ("fails", Ok(Err(Error::Failed(_)))) | ("refused", Err(_)) => {}
            (_, outcome) => surprises.push(format!("{line}\n    {outcome:?}")),
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

#[test]
fn no_text_panics() {
    let mut random = fastrand::Rng::with_seed(7);
    let lines: Vec<Vec<&str>> =
        lines().map(|line| line.split_inclusive(|c: char| !c.is_alphanumeric()).collect()).collect();
    let pieces: Vec<&str> = lines.concat();
    let mut compiled = 0;
    for _ in 0..10_000 {
        let mut line = lines[random.usize(..lines.len())].clone();
        let at = random.usize(..line.len());
        line[at] = if random.bool() { pieces[random.usize(..pieces.len())] } else { "" };
        compiled += usize::from(run(&line.concat()).is_ok());
    }
    assert!(compiled > 1000, "only {compiled} reached evaluation");
}

#[test]
fn the_deepest_expressions_fit_half_a_stack_and_deeper_ones_are_refused() {
    let check = || {
        let nested = |open: &str, close: &str, count| format!("{}true{}", open.repeat(count), close.repeat(count));
        for (open, close, count) in [("(", ")", 99), ("[1].all(x, ", ")", 98), ("dyn(", ")", 99), ("", " == true", 249)]
        {
            assert_eq!(run(&nested(open, close, count)), Ok(Ok(true)), "{open}{close}");
            assert!(run(&nested(open, close, count + 3)).unwrap_err().contains("nests more than"));
        }
        assert_eq!(run(&nested("", " && true", 10_000)), Ok(Ok(true)));
        assert!(run(&nested("", " && true", 20_000)).unwrap_err().contains("100000 characters"));
        assert!(run(&format!("[1]{} == []", ".map(x, {x: x})".repeat(40))).unwrap_err().contains("nests too deeply"));
        let deep_value = format!("[dyn(1)]{} == []", ".map(x, dyn([[x]]))".repeat(100));
        assert!(run(&deep_value).unwrap().unwrap_err().to_string().contains("nests more than"));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn work_and_memory_are_bounded() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    for text in [
        format!("{}true{}", format!("{ten}.all(x, ").repeat(9), ")".repeat(9)),
        format!("['a']{}.size() == 1", ".map(x, x + x)".repeat(60)),
        format!("[[1]]{}.size() == 1", ".map(x, x + x)".repeat(60)),
        format!("['aa']{}.size() == 1", ".map(x, x.replace('a', x))".repeat(9)),
        format!("[dyn(1)]{}.all(x, x == x) || true", ".map(x, dyn([x, x]))".repeat(60)),
        format!("'%s'.format([dyn(1)]{}) == ''", ".map(x, dyn([x, x]))".repeat(60)),
    ] {
        assert_eq!(run(&text), Ok(Err(Error::TooCostly)), "{text}");
    }
    let program = Environment::default().compile(&format!("['a']{}.size() == 1", ".map(x, x + x)".repeat(22))).unwrap();
    let budget = Budget::for_match_conditions();
    let outcomes: Vec<_> = (0..3).map(|_| program.holds(&Vec::new(), &budget)).collect();
    assert_eq!(outcomes, [Ok(true), Ok(true), Err(Error::OutOfBudget)]);
}

fn sample() -> std::sync::Arc<Shape> {
    let scalar = |type_, largest| Shape::new(Form::Scalar(type_), largest);
    let port = Shape::new(Form::Object([("name", scalar(Type::String, 40)), ("n", scalar(Type::Int, 0))].into()), 0);
    let fields = [
        ("a-b.c", scalar(Type::Double, 0)),
        ("namespace", scalar(Type::String, 400)),
        ("wait", scalar(Type::Duration, 32)),
        ("tags", Shape::new(Form::List(scalar(Type::String, 40), Order::Value), 10)),
        ("ports", Shape::new(Form::List(port, Order::Keys(["name".into()].into())), 100)),
    ];
    Shape::new(Form::Object(fields.into()), 0)
}

#[test]
fn a_shape_types_and_reads_json() {
    let shape = sample();
    let environment = Environment::default().with("self", shape.type_()).with("oldSelf", shape.type_());
    let new =
        json!({"a-b.c": 1, "namespace": null, "wait": "2 days", "tags": ["a", "b"], "ports": [{"name": "x", "n": 1}]});
    let old = json!({"tags": ["b", "a"], "ports": [{"name": "x", "n": 2}, {"name": "y"}]});
    let bindings: Vec<(&str, Value)> = vec![("self", shape.read(&new)), ("oldSelf", shape.read(&old))];
    for text in [
        "type(self.a__dash__b__dot__c) == double && self.wait == duration('48h')",
        "!has(self.namespace) && !has(self.__namespace__)",
        "self.tags == oldSelf.tags && (self.tags + ['a', 'c']).size() == 3",
        "(oldSelf.ports + self.ports).map(port, port.?n.orValue(0)) == [1, 0]",
    ] {
        assert_eq!(environment.compile(text).unwrap().holds(&bindings, &Budget::for_validation()), Ok(true), "{text}");
    }
    let refusal = |text| environment.compile_as(text, &[Type::Bool]).err().unwrap();
    assert_eq!(refusal("true &&\n self.tag"), "compilation failed: ERROR: <input>:2:6: undefined field 'tag'");
    assert_eq!(refusal("self.tags"), "must evaluate to bool, but its type is list(string)");
}

#[test]
fn the_estimate_follows_the_sizes_in_the_shape() {
    let shape = sample();
    for (text, cost) in [
        ("self.namespace.startsWith('a')", 3),
        ("self.namespace.matches('^[a-z]+$')", 84),
        ("self.tags.all(tag, tag == 'abc')", 53),
        ("self.ports.all(a, self.ports.exists_one(b, a.name == b.name))", 100_703),
        ("self.tags.map(tag, tag).join().contains('a')", u64::MAX / 5),
    ] {
        let estimate = Environment::default().with("self", shape.type_()).compile(text).unwrap().worst_cost(&shape);
        assert!(estimate == cost || (cost > 1 << 60 && estimate > 1 << 60), "{text}: {estimate}");
    }
}
