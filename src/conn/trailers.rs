//! Trailers, whose memory is reused, since every gRPC call ends with some.

use std::cell::RefCell;
use std::ops::Deref;

use crate::http::Fields;
use crate::runtime::Spares;

/// Holds nothing only while it is being dropped.
#[derive(Clone, Debug)]
pub struct Trailers(Option<Box<Fields>>);

impl Trailers {
    /// Takes the fields, if there are any, and leaves used memory in their place.
    #[inline]
    pub fn take_from(fields: &mut Fields) -> Option<Self> {
        if fields.is_empty() {
            return None;
        }
        let mut taken = SPARE.with_borrow_mut(Spares::take).unwrap_or_default();
        std::mem::swap(&mut *taken, fields);
        Some(Self(Some(taken)))
    }
}

impl From<Box<Fields>> for Trailers {
    fn from(fields: Box<Fields>) -> Self {
        Self(Some(fields))
    }
}

impl Deref for Trailers {
    type Target = Fields;

    #[inline]
    fn deref(&self) -> &Fields {
        self.0.as_deref().expect("only a drop takes the fields")
    }
}

impl Drop for Trailers {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut fields) = self.0.take().filter(|it| it.capacity() <= MAX_SPARE_BYTES) {
            fields.clear();
            SPARE.with_borrow_mut(|spare| spare.give(fields, MAX_SPARE));
        }
    }
}

thread_local! {
    static SPARE: RefCell<Spares<Box<Fields>>> = const { RefCell::new(Spares::new()) };
}

const MAX_SPARE: usize = 256;
const MAX_SPARE_BYTES: usize = 4096;
