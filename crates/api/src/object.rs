//! What all API objects share.

use std::{any::Any, fmt::Debug, sync::Arc};

use crate::Resource;
use crate::meta::v1::{ObjectMeta, TypeMeta};
use crate::reflect::Struct;

/// One immutable revision of an object, held by the store, the caches and the watchers alike.
pub type Shared = Arc<dyn Object>;

/// A value of any kind that has object metadata.
pub trait Object: Struct + Any + Debug {
    fn meta(&self) -> &ObjectMeta;
    fn meta_mut(&mut self) -> &mut ObjectMeta;
    fn type_meta(&self) -> &TypeMeta;
    fn type_meta_mut(&mut self) -> &mut TypeMeta;
    fn clone_object(&self) -> Box<dyn Object>;
    fn equals(&self, other: &dyn Object) -> bool;
}

/// A type that names itself with `apiVersion` and `kind`.
pub trait Kind: Struct + Default + Clone {
    const API_VERSION: &'static str;
    const KIND: &'static str;

    fn own_type_meta() -> TypeMeta {
        TypeMeta::new(Self::API_VERSION, Self::KIND)
    }
}

/// A kind that has a resource of its own.
pub trait Served: Kind + Object {
    fn resource() -> &'static Resource;
}

impl dyn Object {
    pub fn downcast_ref<T: Object>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    pub fn downcast_mut<T: Object>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }

    pub fn downcast_arc<T: Object>(self: Arc<Self>) -> Option<Arc<T>> {
        (self as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}

macro_rules! impl_kind {
    ($name:ident, $api_version:literal) => {
        impl crate::Kind for $name {
            const API_VERSION: &'static str = $api_version;
            const KIND: &'static str = stringify!($name);
        }
    };
}
pub(crate) use impl_kind;

macro_rules! impl_object {
    ($name:ident) => {
        impl crate::Object for $name {
            fn meta(&self) -> &crate::meta::v1::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut crate::meta::v1::ObjectMeta {
                &mut self.metadata
            }
            fn type_meta(&self) -> &crate::meta::v1::TypeMeta {
                &self.type_meta
            }
            fn type_meta_mut(&mut self) -> &mut crate::meta::v1::TypeMeta {
                &mut self.type_meta
            }
            fn clone_object(&self) -> Box<dyn crate::Object> {
                Box::new(self.clone())
            }
            fn equals(&self, other: &dyn crate::Object) -> bool {
                other.downcast_ref() == Some(self)
            }
        }
    };
}
pub(crate) use impl_object;
