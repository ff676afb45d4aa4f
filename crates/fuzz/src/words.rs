use keelson_api::{FieldSelector, Map, Quantity, Selector};

pub fn quantities(input: &[u8]) {
    let Some(Ok(amount)) = str::from_utf8(input).ok().map(str::parse::<Quantity>) else { return };
    assert_eq!(amount.to_string().parse(), Ok(amount));
    assert!(amount.is_negative() || (amount + amount >= amount && amount.rounded_up_to_millis() >= amount));
    assert_eq!(amount.units().signum(), amount.millis().signum());
}

pub fn quantity_seeds() -> Vec<Vec<u8>> {
    crate::texts(&["100m", "1.5Gi", "-12e-3", "+.5E", "99999999999999999999999999999", "0.000000001Ki", "7Ei"])
}

pub fn selectors(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(selector) = text.parse::<Selector>() {
        let (again, labels) = (selector.to_string().parse::<Selector>().unwrap(), Map::from([("a", "1"), ("b", "")]));
        assert_eq!((again.matches(&labels), again.to_string()), (selector.matches(&labels), selector.to_string()));
    }
    if let Ok(selector) = text.parse::<FieldSelector>() {
        selector.matches(&|field| selector.required_value(field).unwrap_or_default().into());
    }
}

pub fn selector_seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "a=1,b!=,!c",
        "example.com/a in (1, 2,),b notin (x)",
        "a>0,a<7",
        r"metadata.name==a\,b\=c,spec.x!=\\",
    ])
}
