//! The two path languages of definitions: JSONPath for columns, and plain paths to fields for everything else.

use std::cmp::Ordering;

use serde_json::Value;

use super::schema::{Schema, Structural};

/// Follows `.a.b['c.d']` through a schema. Gives the path as faults name it, and the schema where it ends.
pub fn field_path<'s>(text: &str, mut schema: &'s Schema) -> Result<(String, &'s Schema), &'static str> {
    let (mut rest, mut path) = (text, String::new());
    while !rest.is_empty() {
        let name;
        (name, rest) = match (rest.strip_prefix('.'), rest.strip_prefix("['")) {
            (Some(after), _) => plain(after, &['.', '[', ']']),
            (_, Some(after)) => {
                let (name, after) = plain(after, &['\'']);
                (name, after.strip_prefix("']").ok_or("a quoted name must end in ']")?)
            }
            _ => return Err("each step must be .name or ['name']"),
        };
        path += &if schema.properties.contains_key(&name) { format!(".{name}") } else { format!("[{name}]") };
        schema = schema.member(&name).filter(|_| !name.is_empty()).ok_or("it names no field of the schema")?;
    }
    Ok((path.strip_prefix('.').unwrap_or(&path).into(), schema))
}

/// The text up to the first of `ends` that no backslash precedes, and the rest.
fn plain<'t>(text: &'t str, ends: &[char]) -> (String, &'t str) {
    let (mut name, mut letters) = (String::new(), text.char_indices());
    while let Some((at, letter)) = letters.next() {
        match letter {
            '\\' => name.extend(letters.next().map(|(_, escaped)| escaped)),
            _ if ends.contains(&letter) => return (name, &text[at..]),
            _ => name.push(letter),
        }
    }
    (name, "")
}

pub struct JsonPath(Vec<Step>);

enum Step {
    Field(String),
    All,
    /// The value, and everything inside of it.
    Descend,
    /// From the first index up to the second. A negative one counts from the end.
    Range(i64, Option<i64>),
    /// Items that have the path, and whose value there stands in one of these orders to the given one.
    Filter(JsonPath, Option<(&'static [Ordering], Value)>),
    Union(Vec<Step>),
}

impl JsonPath {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut steps) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix("[?(") {
                let condition;
                (condition, rest) = after.split_once(")]")?;
                steps.push(Step::filter(condition)?);
            } else if let Some(after) = rest.strip_prefix('[') {
                let choices;
                (choices, rest) = after.split_once(']')?;
                steps.push(Step::Union(choices.split(',').map(Step::subscript).collect::<Option<_>>()?));
            } else {
                let after = rest.strip_prefix('.')?;
                let name;
                steps.extend(after.starts_with('.').then_some(Step::Descend));
                (name, rest) = plain(after, &['.', '[']);
                steps.extend((!name.is_empty()).then(|| if name == "*" { Step::All } else { Step::Field(name) }));
            }
        }
        Some(Self(steps))
    }

    pub fn first<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        let mut found = vec![root];
        for step in &self.0 {
            let mut next = Vec::new();
            found.iter().for_each(|value| step.take(value, &mut next));
            // Steps can reach a value in several ways, which would multiply with each further one.
            let mut seen = std::collections::HashSet::new();
            found = next.into_iter().filter(|value| seen.insert(std::ptr::from_ref(*value))).collect();
        }
        found.first().copied()
    }
}

fn unquoted(text: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|members| members.values()))
}

impl Step {
    fn subscript(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Some(name) = unquoted(text) {
            return Some(Self::Field(plain(name, &[]).0));
        }
        let bound = |text: &str| {
            if text.is_empty() { Some(None) } else { text.parse::<i32>().ok().map(|own| Some(own.into())) }
        };
        Some(match text.split_once(':') {
            _ if text == "*" => Self::All,
            Some((from, to)) => Self::Range(bound(from)?.unwrap_or(0), bound(to.split(':').next()?)?),
            None => bound(text)?.map(|index: i64| Self::Range(index, Some(index + 1).filter(|&end| end != 0)))?,
        })
    }

    fn filter(condition: &str) -> Option<Self> {
        use Ordering::*;
        const OPERATORS: [(&str, &[Ordering]); 6] = [
            ("==", &[Equal]),
            ("!=", &[Less, Greater]),
            ("<=", &[Less, Equal]),
            (">=", &[Greater, Equal]),
            ("<", &[Less]),
            (">", &[Greater]),
        ];
        let (path, rest) = condition.split_at(condition.find(['=', '!', '<', '>']).unwrap_or(condition.len()));
        let path = JsonPath::parse(path.trim().strip_prefix('@')?)?;
        if rest.is_empty() {
            return Some(Self::Filter(path, None));
        }
        let (text, orders) =
            OPERATORS.iter().find_map(|(sign, orders)| Some((rest.strip_prefix(sign)?.trim(), *orders)))?;
        let value = unquoted(text).map(Value::from).or_else(|| serde_json::from_str(text).ok())?;
        Some(Self::Filter(path, Some((orders, value))))
    }

    fn take<'v>(&self, value: &'v Value, found: &mut Vec<&'v Value>) {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        match self {
            Self::Field(name) => found.extend(value.get(name)),
            Self::All => found.extend(children(value)),
            Self::Descend => {
                found.push(value);
                children(value).for_each(|child| self.take(child, found));
            }
            Self::Range(from, to) => {
                let place =
                    |index: i64| usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok();
                let range = place(*from).zip(to.map_or(Some(items.len()), place));
                found.extend(range.and_then(|(from, to)| items.get(from..to)).into_iter().flatten());
            }
            Self::Filter(path, test) => found.extend(items.iter().filter(|item| match (path.first(item), test) {
                (Some(own), Some((orders, given))) => order(own, given).is_some_and(|order| orders.contains(&order)),
                (own, _) => own.is_some(),
            })),
            Self::Union(steps) => steps.iter().for_each(|step| step.take(value, found)),
        }
    }
}

fn order(one: &Value, other: &Value) -> Option<Ordering> {
    match (one, other) {
        (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
        (Value::Bool(one), Value::Bool(other)) => Some(one.cmp(other)),
        _ => one.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_column_shows_the_first_value_that_its_path_finds() {
        let object = json!({"a.b/c": 1, "list": [{"type": "A", "n": 1}, {"type": "B", "n": 2, "on": true}]});
        for (path, expected) in [
            (r".a\.b/c", json!(1)),
            (".['a.b/c']", json!(1)),
            (".list[1].type", json!("B")),
            (".list[-1].n", json!(2)),
            (".list[-1:].n", json!(2)),
            (".list[*].on", json!(true)),
            (".list[2]", Value::Null),
            (r#".list[?(@.type=="B")].n"#, json!(2)),
            (".list[?(@.type != 'A')].n", json!(2)),
            (".list[?(@.n > 1)].type", json!("B")),
            (".list[?(@.on)].n", json!(2)),
            ("..on", json!(true)),
            (".missing.n", Value::Null),
        ] {
            assert_eq!(*JsonPath::parse(path).unwrap().first(&object).unwrap_or_default(), expected, "{path}");
        }
        assert!([".a[", ".a[x]", ".a[?(@.b=)]", "a"].into_iter().all(|path| JsonPath::parse(path).is_none()));
    }
}
