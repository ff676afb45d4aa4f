//! Descriptors of the generated types, and access to their fields without knowing the type.

use crate::{ByteString, IntOrString, Map, MicroTime, Quantity, RawJson, Str, Time};

pub struct StructInfo {
    /// Package and name, such as `core/v1.Pod`.
    pub name: &'static str,
    pub fields: &'static [FieldInfo],
    /// Indexes into `fields`, by protobuf number.
    pub wire_order: &'static [u8],
    /// An apply replaces the struct as a whole.
    pub atomic: bool,
    /// JSON holds one of the fields in place of the struct.
    pub union: bool,
    pub create: fn() -> Box<dyn Struct>,
}

pub struct FieldInfo {
    /// The JSON name. It is empty for a struct or a map whose members JSON flattens into the parent.
    pub name: &'static str,
    /// The protobuf number, or zero if protobuf does not carry the field.
    pub number: u8,
    pub omit_empty: bool,
    pub required: bool,
    /// Protobuf puts the list in field 1 of a message of its own.
    pub wrapped: bool,
    pub shape: &'static Shape,
    pub merge: &'static MergeFacts,
}

/// How patches and applies treat a field, in the words of Kubernetes' OpenAPI extensions. Empty means unspecified.
pub struct MergeFacts {
    pub patch_strategy: &'static str,
    pub patch_key: &'static str,
    pub list_type: &'static str,
    pub list_keys: &'static [&'static str],
    pub map_type: &'static str,
    /// The schema's default, as JSON.
    pub default: Option<&'static str>,
}

pub enum Shape {
    Bool,
    Int32,
    Int64,
    Float,
    Str,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    FieldsV1,
    RawExtension,
    AnyJson,
    Struct(&'static StructInfo),
    List(&'static Shape),
    Map(&'static Shape),
}

impl StructInfo {
    pub fn named(name: &str) -> Option<&'static Self> {
        crate::TYPES.binary_search_by(|info| info.name.cmp(name)).ok().map(|at| crate::TYPES[at])
    }

    /// The fields as JSON shows them, with those of inlined structs in place.
    pub fn json_fields(&self) -> Vec<&'static FieldInfo> {
        let flatten = |field: &'static FieldInfo| field.inlined().map_or_else(|| vec![field], Self::json_fields);
        self.fields.iter().flat_map(flatten).collect()
    }
}

impl FieldInfo {
    pub fn inlined(&self) -> Option<&'static StructInfo> {
        match self.shape {
            Shape::Struct(info) if self.name.is_empty() => Some(info),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum View<'a> {
    Absent,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    Time(Time),
    MicroTime(MicroTime),
    Quantity(&'a Quantity),
    IntOrString(&'a IntOrString),
    Raw(&'a RawJson),
    Struct(&'a dyn Struct),
    List(&'a dyn List),
    Map(&'a dyn Mapping),
}

pub enum Slot<'a> {
    Bool(&'a mut bool),
    Int32(&'a mut i32),
    Int64(&'a mut i64),
    Float(&'a mut f64),
    Str(&'a mut Str),
    Bytes(&'a mut ByteString),
    Time(&'a mut Time),
    MicroTime(&'a mut MicroTime),
    Quantity(&'a mut Quantity),
    IntOrString(&'a mut IntOrString),
    Raw(&'a mut RawJson),
    Struct(&'a mut dyn Struct),
    List(&'a mut dyn List),
    Map(&'a mut dyn Mapping),
}

/// Any value that a field can hold.
pub trait Reflect {
    fn view(&self) -> View<'_>;

    /// The place to write the value. An absent one becomes present.
    fn slot(&mut self) -> Slot<'_>;

    /// Whether JSON leaves the value out of a field marked `omit_empty`.
    fn is_zero(&self) -> bool {
        false
    }

    /// What a JSON `null` does.
    fn set_null(&mut self) {}
}

pub trait Struct: Send + Sync {
    fn info(&self) -> &'static StructInfo;
    /// `index` is a position in `info().fields`.
    fn field(&self, index: usize) -> &dyn Reflect;
    fn field_mut(&mut self, index: usize) -> &mut dyn Reflect;

    /// A bit for each field that is known to be zero. Most are, and one call spares a visit to each.
    fn zeros(&self) -> u64 {
        0
    }
}

pub trait List {
    fn item(&self, index: usize) -> Option<&dyn Reflect>;
    fn push_default(&mut self) -> &mut dyn Reflect;
    fn remove_all(&mut self);
    /// Ends a series of pushes.
    fn settle(&mut self);
}

pub trait Mapping {
    fn entry_at(&self, index: usize) -> Option<(&str, &dyn Reflect)>;
    /// Appends an entry out of order; [`Mapping::settle`] must follow before any other use.
    fn push_default(&mut self, key: Str) -> &mut dyn Reflect;
    /// Orders the entries. Of those with one key the last stays, and such keys are returned.
    fn settle(&mut self) -> Vec<Str>;
}

impl PartialEq for View<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Absent, Self::Absent) => true,
            (Self::Bool(one), Self::Bool(other)) => one == other,
            (Self::Int(one), Self::Int(other)) => one == other,
            (Self::Float(one), Self::Float(other)) => one == other,
            (Self::Str(one), Self::Str(other)) => one == other,
            (Self::Bytes(one), Self::Bytes(other)) => one == other,
            (Self::Time(one), Self::Time(other)) => one == other,
            (Self::MicroTime(one), Self::MicroTime(other)) => one == other,
            (Self::Quantity(one), Self::Quantity(other)) => one == other,
            (Self::IntOrString(one), Self::IntOrString(other)) => one == other,
            (Self::Raw(one), Self::Raw(other)) => one == other,
            (Self::Struct(one), Self::Struct(other)) => {
                let zeros = one.zeros();
                let mut set = (0..one.info().fields.len()).filter(|index| zeros >> index & 1 == 0);
                std::ptr::eq(one.info(), other.info())
                    && zeros == other.zeros()
                    && set.all(|index| one.field(index).view() == other.field(index).view())
            }
            (Self::List(one), Self::List(other)) => one.items().map(Reflect::view).eq(other.items().map(Reflect::view)),
            (Self::Map(one), Self::Map(other)) => {
                let [one, other] = [one, other].map(|map| map.entries().map(|(key, value)| (key, value.view())));
                one.eq(other)
            }
            _ => false,
        }
    }
}

impl<'a> dyn List + 'a {
    pub fn items(&self) -> impl Iterator<Item = &dyn Reflect> + use<'_, 'a> {
        (0..).map_while(|index| self.item(index))
    }
}

impl<'a> dyn Mapping + 'a {
    pub fn entries(&self) -> impl Iterator<Item = (&str, &dyn Reflect)> + use<'_, 'a> {
        (0..).map_while(|index| self.entry_at(index))
    }
}

macro_rules! impl_scalar {
    ($($type:ty, $slot:ident, |$value:ident| $view:expr;)*) => {$(
        impl Reflect for $type {
            fn view(&self) -> View<'_> {
                let $value = self;
                $view
            }
            fn slot(&mut self) -> Slot<'_> {
                Slot::$slot(self)
            }
            fn is_zero(&self) -> bool {
                *self == Self::default()
            }
        }
    )*};
}

impl_scalar! {
    bool, Bool, |value| View::Bool(*value);
    i32, Int32, |value| View::Int(i64::from(*value));
    i64, Int64, |value| View::Int(*value);
    f64, Float, |value| View::Float(*value);
    ByteString, Bytes, |value| View::Bytes(&value.0);
    Time, Time, |value| View::Time(*value);
    MicroTime, MicroTime, |value| View::MicroTime(*value);
    Quantity, Quantity, |value| View::Quantity(value);
    IntOrString, IntOrString, |value| View::IntOrString(value);
    RawJson, Raw, |value| View::Raw(value);
}

impl Reflect for Str {
    fn view(&self) -> View<'_> {
        View::Str(self)
    }
    fn slot(&mut self) -> Slot<'_> {
        Slot::Str(self)
    }
    fn is_zero(&self) -> bool {
        self.is_empty()
    }
}

impl<T: Reflect + Default> Reflect for Option<T> {
    fn view(&self) -> View<'_> {
        self.as_ref().map_or(View::Absent, T::view)
    }
    fn slot(&mut self) -> Slot<'_> {
        self.get_or_insert_default().slot()
    }
    fn is_zero(&self) -> bool {
        self.is_none()
    }
    fn set_null(&mut self) {
        *self = None;
    }
}

impl<T: Reflect> Reflect for Box<T> {
    fn view(&self) -> View<'_> {
        T::view(self)
    }
    fn slot(&mut self) -> Slot<'_> {
        T::slot(self)
    }
}

impl<T: Reflect + Default> Reflect for Vec<T> {
    fn view(&self) -> View<'_> {
        View::List(self)
    }
    fn slot(&mut self) -> Slot<'_> {
        Slot::List(self)
    }
    fn is_zero(&self) -> bool {
        self.is_empty()
    }
    fn set_null(&mut self) {
        self.clear();
    }
}

impl<T: Reflect + Default> List for Vec<T> {
    fn item(&self, index: usize) -> Option<&dyn Reflect> {
        Some(self.get(index)?)
    }
    fn push_default(&mut self) -> &mut dyn Reflect {
        // Most lists hold one item, and items are large.
        self.reserve_exact(usize::from(self.is_empty()));
        self.push_mut(T::default())
    }
    fn remove_all(&mut self) {
        self.clear();
    }
    fn settle(&mut self) {
        self.shrink_to_fit();
    }
}

impl<T: Reflect + Default> Reflect for Map<T> {
    fn view(&self) -> View<'_> {
        View::Map(self)
    }
    fn slot(&mut self) -> Slot<'_> {
        Slot::Map(self)
    }
    fn is_zero(&self) -> bool {
        self.is_empty()
    }
    fn set_null(&mut self) {
        *self = Self::new();
    }
}

/// Derived implementations would be inlined into every crate that uses a type; these are compiled once.
macro_rules! impl_struct {
    ($name:ident, $info:ident, $($index:literal $field:ident)*) => {
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: Default::default()),* }
            }
        }
        impl Clone for $name {
            fn clone(&self) -> Self {
                Self { $($field: self.$field.clone()),* }
            }
        }
        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                true $(&& self.$field == other.$field)*
            }
        }
        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(&crate::json::to_string(self))
            }
        }
        impl Reflect for $name {
            fn view(&self) -> View<'_> {
                View::Struct(self)
            }
            fn slot(&mut self) -> Slot<'_> {
                Slot::Struct(self)
            }
        }
        impl Struct for $name {
            fn info(&self) -> &'static StructInfo {
                &$info
            }
            fn field(&self, index: usize) -> &dyn Reflect {
                match index { $($index => &self.$field,)* _ => no_such_field() }
            }
            fn field_mut(&mut self, index: usize) -> &mut dyn Reflect {
                match index { $($index => &mut self.$field,)* _ => no_such_field() }
            }
            fn zeros(&self) -> u64 {
                0 $(| u64::from(Reflect::is_zero(&self.$field)) << $index)*
            }
        }
    };
}
pub(crate) use impl_struct;

#[cold]
pub(crate) fn no_such_field() -> ! {
    unreachable!("a field index comes from the type's own descriptor")
}
