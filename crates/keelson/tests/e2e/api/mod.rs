//! The API as its clients see it.

mod discovery;
mod events;
mod forms;
mod helm;
mod kinds;
mod kubectl;
mod limits;
mod lists;
mod namespaces;
mod policies;
mod quotas;
mod services;
mod watches;
mod writes;

use crate::harness::shorthand::*;
