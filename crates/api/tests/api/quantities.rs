use keelson_api::Quantity;
use proptest::prelude::*;

#[test]
fn text_becomes_canonical() {
    for (sent, canonical) in [
        ("1.3", "1300m"),
        ("3000m", "3"),
        ("2048Mi", "2Gi"),
        ("1.1Gi", "1181116006400m"),
        ("1.5Gi", "1536Mi"),
        ("0.5Ki", "512"),
        ("12e6", "12e6"),
        ("1E4", "10e3"),
        ("1e-1", "100e-3"),
        ("1E", "1E"),
        ("+0010k", "10k"),
        ("-.5", "-500m"),
        ("0Gi", "0"),
        ("1e-999999999", "1e-9"),
        ("0.0000000001", "1n"),
        ("99999999999999999999999Ei", "9223372036854775807"),
    ] {
        assert_eq!(sent.parse::<Quantity>().unwrap().to_string(), canonical, "{sent}");
    }
}

#[test]
fn nonsense_is_refused() {
    for text in ["", "1 Gi", "1GB", "1K", "1.2.3", "1e", "1e1.5", "--1", "1e999999999", "1é"] {
        assert!(text.parse::<Quantity>().is_err(), "{text}");
    }
}

#[test]
fn conversions_round_away_from_zero() {
    let small: Quantity = "0.0001".parse().unwrap();
    assert_eq!((small.units(), small.millis(), small.rounded_up_to_millis().to_string().as_str()), (1, 1, "1m"));
    assert_eq!("1e28".parse::<Quantity>().unwrap().millis(), i64::MAX);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn canonical_text_keeps_the_value(text in r"[+-]?[0-9]{1,10}(\.[0-9]{0,12})?([numkMGTPE]|[KMGTPE]i|e-?[0-9])?") {
        let quantity: Quantity = text.parse().unwrap();
        prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
    }
}
