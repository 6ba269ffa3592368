//! What can be a key, and its hash.
//!
//! Stores depend on a key's encoding. An integer is encoded as `+` or `-` and 16 little-endian
//! bytes of two's complement; an address as `a` and its 16 bytes, IPv4 being mapped; a tuple as its
//! parts between `(` and `)`; and text in a tuple as `s`, a 4-byte little-endian length and the
//! bytes.

use std::hash::Hasher;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use siphasher::sip::SipHasher13;

use crate::Error;

/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 4096;

/// A key of a [`KeyedLimiter`](crate::KeyedLimiter): text, bytes, an integer, an IP address, or a
/// tuple of keys.
///
/// Text is its UTF-8 bytes. An integer is its value, whatever its type, and is a different key
/// from its digits. An IPv4-mapped address is its IPv4 address.
pub trait Key: sealed::Encode {}

impl<K: sealed::Encode + ?Sized> Key for K {}

mod sealed {
    pub trait Encode {
        /// The key itself, if it is plain bytes.
        fn as_plain(&self) -> Option<&[u8]> {
            None
        }

        /// Writes a form that is neither another key's nor the start of one.
        fn encode(&self, out: &mut impl FnMut(&[u8]));

        /// The bytes of text in it.
        fn size(&self) -> usize {
            0
        }
    }
}

use sealed::Encode;

/// Whether a key is within [`MAX_KEY_BYTES`].
#[inline(always)]
fn fits(key: &(impl Key + ?Sized)) -> bool {
    key.size() <= MAX_KEY_BYTES
}

/// The secret of one table's hash, without which nobody can choose keys that collide.
#[derive(Clone, Copy)]
pub(crate) struct Secret(pub(crate) u64, pub(crate) u64);

impl Secret {
    pub(crate) fn random() -> Result<Self, Error> {
        // loom must see the same slots in every run.
        if cfg!(paceline_loom) {
            return Ok(Self(0, 0));
        }
        let half = || {
            let why = |why| Error::InvalidOption(format!("the system gave no randomness: {why}"));
            getrandom::u64().map_err(why)
        };
        Ok(Self(half()?, half()?))
    }

    /// The key's SipHash-1-3, or `None` if it is too long.
    #[inline]
    pub(crate) fn hash(self, key: &(impl Key + ?Sized)) -> Option<u64> {
        if !fits(key) {
            return None;
        }
        if let Some(bytes) = key.as_plain() {
            return Some(self.hash_bytes(bytes));
        }
        // Another secret, so that no string is the same key as an encoding.
        let mut hasher = SipHasher13::new_with_keys(self.0, !self.1);
        key.encode(&mut |bytes| hasher.write(bytes));
        Some(hasher.finish())
    }

    /// One copy, into which the library's code is inlined.
    #[inline(never)]
    fn hash_bytes(self, bytes: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.0, self.1).hash(bytes)
    }
}

/// A key whose kind is known only at run time, as a binding's is.
#[derive(Debug, Clone, Copy)]
pub enum AnyKey<'a> {
    /// Text or bytes.
    Bytes(&'a [u8]),
    /// An integer.
    Integer(i128),
    /// An IP address.
    Address(IpAddr),
}

impl Encode for AnyKey<'_> {
    #[inline]
    fn as_plain(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn encode(&self, out: &mut impl FnMut(&[u8])) {
        match self {
            Self::Bytes(bytes) => bytes.encode(out),
            Self::Integer(number) => number.encode(out),
            Self::Address(address) => address.encode(out),
        }
    }

    #[inline]
    fn size(&self) -> usize {
        self.as_plain().map_or(0, <[u8]>::len)
    }
}

/// A key that was read back from its stored form: its own bytes, or else its encoding.
pub(crate) struct StoredKey {
    pub(crate) is_plain: bool,
    pub(crate) bytes: Vec<u8>,
}

impl Encode for StoredKey {
    fn as_plain(&self) -> Option<&[u8]> {
        self.is_plain.then_some(&self.bytes)
    }

    fn encode(&self, out: &mut impl FnMut(&[u8])) {
        match self.as_plain() {
            Some(bytes) => bytes.encode(out),
            None => out(&self.bytes),
        }
    }
}

macro_rules! plain {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Encode for $type {
            #[inline]
            fn as_plain(&self) -> Option<&[u8]> {
                Some(self.as_ref())
            }

            fn encode(&self, out: &mut impl FnMut(&[u8])) {
                out(b"s");
                out(&(self.len() as u32).to_le_bytes());
                out(self.as_ref());
            }

            #[inline]
            fn size(&self) -> usize {
                self.len()
            }
        }
    )*};
}

plain!([] str, [] String, [] [u8], [] Vec<u8>, [const N: usize] [u8; N]);

macro_rules! integer {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, out: &mut impl FnMut(&[u8])) {
                // The sign tells a negative number from the `u128` that has the same bits.
                out(if u128::try_from(*self).is_ok() { b"+" } else { b"-" });
                out(&(*self as i128).to_le_bytes());
            }
        }
    )*};
}

integer!(u8, u16, u32, u64, u128, usize);
integer!(i8, i16, i32, i64, i128, isize);

macro_rules! address {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut impl FnMut(&[u8])) {
                out(b"a");
                out(&match IpAddr::from(*self) {
                    IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                    IpAddr::V6(address) => address.octets(),
                });
            }
        }
    )*};
}

address!(IpAddr, Ipv4Addr, Ipv6Addr);

macro_rules! tuple {
    ($($part:ident $index:tt),*) => {
        impl<$($part: Encode),*> Encode for ($($part,)*) {
            fn encode(&self, out: &mut impl FnMut(&[u8])) {
                out(b"(");
                $(self.$index.encode(out);)*
                out(b")");
            }

            fn size(&self) -> usize {
                0 $(+ self.$index.size())*
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);

impl<K: Encode + ?Sized> Encode for &K {
    #[inline]
    fn as_plain(&self) -> Option<&[u8]> {
        K::as_plain(self)
    }

    #[inline]
    fn encode(&self, out: &mut impl FnMut(&[u8])) {
        K::encode(self, out);
    }

    #[inline]
    fn size(&self) -> usize {
        K::size(self)
    }
}
