//! Thread-locals of shuttle's threads, with the shorthands that `std` has for cells.

use std::cell::{Cell, RefCell};

pub(crate) struct LocalKey<T: 'static>(pub &'static shuttle::thread::LocalKey<T>);

macro_rules! per_thread {
    ($($(#[$doc:meta])* static $name:ident: $kind:ty = const { $first:expr });+ $(;)?) => {$(
        $(#[$doc])*
        static $name: $crate::sync::controlled::local::LocalKey<$kind> = {
            shuttle::thread_local!(static KEY: $kind = $first);
            $crate::sync::controlled::local::LocalKey(&KEY)
        };
    )+};
}

pub(crate) use per_thread;

impl<T: Copy> LocalKey<Cell<T>> {
    pub fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

impl<T> LocalKey<RefCell<T>> {
    pub fn with_borrow<R>(&self, with: impl FnOnce(&T) -> R) -> R {
        self.0.with(|cell| with(&cell.borrow()))
    }

    pub fn with_borrow_mut<R>(&self, with: impl FnOnce(&mut T) -> R) -> R {
        self.0.with(|cell| with(&mut cell.borrow_mut()))
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}
