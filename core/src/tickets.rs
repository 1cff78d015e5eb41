//! A table of what one link's tickets stand for.

use crate::batch::serial_of;
use crate::table::Table;
use crate::wire::Ticket;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};

/// Values under tickets, which are dense but for those of a batch's items.
pub(crate) struct ByTicket<T> {
    dense: Table<T>,
    items: BTreeMap<Ticket, T>,
}

impl<T> Default for ByTicket<T> {
    fn default() -> Self {
        Self { dense: Table::default(), items: BTreeMap::new() }
    }
}

impl<T> ByTicket<T> {
    #[inline]
    pub fn insert(&mut self, ticket: Ticket, value: T) {
        match serial_of(ticket) {
            None => self.dense.insert(ticket as usize, value),
            Some(_) => self.items.insert(ticket, value),
        };
    }

    #[inline]
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        match serial_of(ticket) {
            None => self.dense.remove(usize::try_from(ticket).ok()?),
            Some(_) => self.items.remove(&ticket),
        }
    }

    #[inline]
    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        match serial_of(ticket) {
            None => self.dense.get(usize::try_from(ticket).ok()?),
            Some(_) => self.items.get(&ticket),
        }
    }

    /// Whether it has any of these items' tickets.
    pub fn has_item_among(&self, tickets: Range<Ticket>) -> bool {
        self.items.range(tickets).next().is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> + Clone {
        let dense = self.dense.iter().map(|(index, value)| (index as Ticket, value));
        dense.chain(self.items.iter().map(|(ticket, value)| (*ticket, value)))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.dense.values().chain(self.items.values())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.dense.len() + self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Index<Ticket> for ByTicket<T> {
    type Output = T;

    #[inline]
    fn index(&self, ticket: Ticket) -> &T {
        self.get(ticket).expect("the ticket is in use")
    }
}

impl<T> IndexMut<Ticket> for ByTicket<T> {
    #[inline]
    fn index_mut(&mut self, ticket: Ticket) -> &mut T {
        match serial_of(ticket) {
            None => &mut self.dense[ticket as usize],
            Some(_) => self.items.get_mut(&ticket).expect("the ticket is in use"),
        }
    }
}
