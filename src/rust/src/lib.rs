//! Tilewright's C API, under the names of `tilewright.h`, which documents it.
//!
//! Statuses have the type `tw_status`. The other constants are `u32`: write `as _` where a field has another type.
#![no_std]
#![allow(non_camel_case_types)]

include!("bindings.rs");

/// A struct with its `struct_size` set, and zero in the fields that are left out: `sized!(tw_launch { stream })`.
#[macro_export]
macro_rules! sized {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $crate::$name {
            struct_size: ::core::mem::size_of::<$crate::$name>() as u32,
            $($field $(: $value)?,)*
            ..::core::default::Default::default()
        }
    };
}
