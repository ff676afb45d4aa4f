//! Choosing objects by their labels or fields.

mod fields;
mod labels;

pub use fields::FieldSelector;
pub use labels::Selector;

/// The longest selector that is read from text. It is well under what a URL holds, so the refusal can name its cause.
const MAX_SELECTOR_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("invalid selector: {0}")]
pub struct SelectorError(String);

fn check_size(text: &str) -> Result<(), SelectorError> {
    if text.len() > MAX_SELECTOR_BYTES {
        return Err(SelectorError(format!("it has {} bytes, and the limit is {MAX_SELECTOR_BYTES}", text.len())));
    }
    Ok(())
}
