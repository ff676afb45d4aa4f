use keelson_api::{FieldSelector, Map, Selector, Str, yaml};
use proptest::prelude::*;

#[test]
fn label_selectors_match() {
    let labels: Map<Str> = [("app", "web"), ("size", "3"), ("blank", "")].into();
    let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
    for text in
        ["", "app=web", " app == web , size", "x!=1", "app in (a, web)", "x notin (a)", "!x", "size>2", "blank="]
    {
        assert!(matches(text), "{text}");
    }
    for text in ["app=db", "app!=web", "app=web,x", "x in (a,)", "app notin (web)", "!app", "size<3", "app>1"] {
        assert!(!matches(text), "{text}");
    }
}

#[test]
fn bad_label_selectors_are_refused() {
    for text in ["a,", ",a", "a b", "a in b", "a in (b", "!a=b", "a>b", "a=b=c", "-a", "a=b/c", &"a,".repeat(40_000)] {
        assert!(text.parse::<Selector>().is_err(), "{text}");
    }
}

#[test]
fn api_selectors_print_in_key_order() {
    let selector = yaml::parse("{matchLabels: {b: x}, matchExpressions: [{key: a, operator: In, values: [q, p]}]}");
    assert_eq!(Selector::from_api(&selector.unwrap()).unwrap().to_string(), "a in (p,q),b=x");
    assert!(Selector::from_api(&yaml::parse("matchExpressions: [{key: a, operator: In}]").unwrap()).is_err());
}

#[test]
fn field_selectors_match_and_unescape() {
    let value_of = |field: &str| Str::from(if field == "a" { "x,=y" } else { "" });
    let matches = |text: &str| text.parse::<FieldSelector>().map(|selector| selector.matches(&value_of)).ok();
    assert_eq!(["", r"a=x\,\=y,b==", "a!=", "b!="].map(matches), [true, true, true, false].map(Some));
    assert_eq!(["a", "a=b=c", r"a=\x"].map(matches), [None; 3]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_parses_prints_and_parses_again(text in "(a|b1|é| |,|=|!|<|3|\\(|\\)| in | notin ){0,7}") {
        if let Ok(selector) = text.parse::<Selector>() {
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }
}
