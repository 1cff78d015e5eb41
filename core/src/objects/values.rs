//! Fetches of whole kept values, for this node's readers and for owners that move one here.
//!
//! A reader looks where the value last was. If it is not there, the value's owner says where it is now.

use super::{Asker, Objects, WINDOW};
use crate::bug::Bug;
use crate::census::census;
use crate::ids::{AttemptId, LinkId};
use crate::io::Output;
use crate::kept::{Piece, ValueId, Wanted};
use crate::link::Io;
use crate::outcome::Cause;
use crate::payload::Payload;
use crate::steps::{MAX_FETCH, Segment};
use crate::wire::{CopyEnd, Found, Inquiry, Message, ValueMessage, Violation};
use std::collections::{BTreeMap, VecDeque};

/// How many values one owner may be moving to a node.
pub(crate) const MAX_COPIES: usize = 256;

enum Purpose {
    /// With the driver's number for it.
    Read(u64, Wanted),
    /// With the pieces so far.
    Copy(Vec<Payload>),
}

/// One try at getting a value from one place. Another try has another id.
struct Transfer {
    purpose: Purpose,
    owner: LinkId,
    /// Unless its owner has yet to say.
    from: Option<Segment>,
    /// How many of its bytes have been asked for, and how many have been passed on.
    asked: u64,
    done: u64,
    /// The chunks that have overtaken earlier ones, by their offsets.
    early: BTreeMap<u64, Payload>,
}

#[derive(Default)]
pub(super) struct Transfers {
    by_id: BTreeMap<u64, Transfer>,
    by_reader: BTreeMap<u64, u64>,
    /// The values that are being moved here, each with the link to its owner.
    copies: BTreeMap<AttemptId, LinkId>,
    /// Chunks that have not been looked at, each with its transfer and its offset.
    pub arrived: VecDeque<(u64, u64, Option<Payload>)>,
}

census!(Transfers {
    empty: by_id by_reader copies arrived;
    lasting: ;
});

impl Transfers {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }
}

fn give(reader: u64, piece: Piece, io: &mut Io) {
    io.fx.push(Output::Piece(reader, Box::new(piece)));
}

fn tell(link: LinkId, message: ValueMessage, io: &mut Io) {
    io.links.tell(link, Message::Value(Box::new(message)));
}

fn out_of_reach(value: ValueId) -> Piece {
    let problem = format!("its owner, the node {}, has gone or is out of reach", value.owner);
    Piece::End(Err(Cause::InputLost(problem)))
}

impl Objects {
    /// A reader here wants a value.
    pub fn read_value(&mut self, reader: u64, wanted: Wanted, io: &mut Io) {
        let is_own = wanted.value.owner == io.fx.me.id();
        match is_own.then_some(LinkId::LOCAL).or(io.links.reaching(wanted.value.owner)) {
            Some(owner) => match wanted.hint {
                Some(from) => self.begin(Purpose::Read(reader, wanted), owner, from, io),
                None => self.locate((reader, wanted), owner, None, io),
            },
            None => give(reader, out_of_reach(wanted.value), io),
        }
    }

    pub fn abandon_read(&mut self, reader: u64) {
        let id = self.transfers.by_reader.get(&reader).copied();
        id.into_iter().for_each(|id| _ = self.end(id));
    }

    fn add(&mut self, purpose: Purpose, owner: LinkId, from: Option<Segment>) -> u64 {
        self.serial += 1;
        if let Purpose::Read(reader, _) = purpose {
            self.transfers.by_reader.insert(reader, self.serial);
        }
        let transfer = Transfer { purpose, owner, from, asked: 0, done: 0, early: BTreeMap::new() };
        self.transfers.by_id.insert(self.serial, transfer);
        self.serial
    }

    fn end(&mut self, id: u64) -> Option<Transfer> {
        let transfer = self.transfers.by_id.remove(&id)?;
        if let Purpose::Read(reader, _) = transfer.purpose {
            self.transfers.by_reader.remove(&reader);
        }
        Some(transfer)
    }

    fn locate(&mut self, read: (u64, Wanted), owner: LinkId, missed: Option<Segment>, io: &mut Io) {
        let (reader, wanted) = read;
        let (serial, is_patient) = (wanted.value.serial, wanted.is_patient);
        give(reader, Piece::Pending, io);
        let id = self.add(Purpose::Read(reader, wanted), owner, None);
        tell(owner, ValueMessage::Locate(Inquiry { id, serial, missed, is_patient }), io);
    }

    fn begin(&mut self, purpose: Purpose, owner: LinkId, from: Segment, io: &mut Io) {
        if let Purpose::Read(reader, _) = &purpose
            && !io.fx.planted(Bug::FetchNotRestarted)
        {
            give(*reader, Piece::Begin(from.len as usize), io);
        }
        let id = self.add(purpose, owner, Some(from));
        self.go_on(id, io);
    }

    /// Asks for the next chunks of a transfer, or ends it if it has them all.
    fn go_on(&mut self, id: u64, io: &mut Io) {
        while let Some(it @ &mut Transfer { from: Some(from), .. }) =
            self.transfers.by_id.get_mut(&id)
        {
            if it.done == from.len {
                return match self.end(id).map(|it| it.purpose) {
                    Some(Purpose::Read(reader, _)) => give(reader, Piece::End(Ok(())), io),
                    Some(Purpose::Copy(all)) => {
                        io.fx.push(Output::Copy(Box::new((from.output, all))))
                    }
                    None => {}
                };
            } else if it.asked == from.len || it.asked - it.done >= WINDOW as u64 * MAX_FETCH {
                return;
            }
            let chunk =
                Segment { offset: it.asked, len: MAX_FETCH.min(from.len - it.asked), ..from };
            it.asked += chunk.len;
            let priority =
                if let Purpose::Read(_, wanted) = &it.purpose { wanted.priority } else { 0 };
            let asker = Asker::Transfer { id, offset: chunk.offset, owner: it.owner };
            self.route((asker, (chunk, priority)), io);
        }
    }

    #[inline]
    pub fn has_arrivals(&self) -> bool {
        !self.transfers.arrived.is_empty()
    }

    /// Passes on the chunks that have come, in order.
    pub fn take_arrivals(&mut self, io: &mut Io) {
        while let Some((id, offset, bytes)) = self.transfers.arrived.pop_front() {
            let Some(transfer) = self.transfers.by_id.get_mut(&id) else { continue };
            let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else {
                self.on_missed(id, io);
                continue;
            };
            transfer.early.insert(offset, bytes);
            while let Some(bytes) = transfer.early.remove(&transfer.done) {
                transfer.done += bytes.len() as u64;
                match &mut transfer.purpose {
                    Purpose::Read(reader, _) => give(*reader, Piece::Bytes(bytes), io),
                    Purpose::Copy(all) => all.push(bytes),
                }
            }
            self.go_on(id, io);
        }
    }

    fn on_missed(&mut self, id: u64, io: &mut Io) {
        let Some(Transfer { purpose, owner, from: Some(from), .. }) = self.end(id) else { return };
        match purpose {
            Purpose::Read(reader, wanted) => self.locate((reader, wanted), owner, Some(from), io),
            Purpose::Copy(_) => {
                self.transfers.copies.remove(&from.output);
                tell(owner, ValueMessage::Copied(from.output, CopyEnd::Missing), io);
            }
        }
    }

    /// `failure_of` says why a value of this node's own does not exist.
    pub fn on_located(
        &mut self,
        (link, id): (LinkId, u64),
        (found, payload): (Found, Payload),
        failure_of: impl FnOnce(u64) -> Option<Cause>,
        io: &mut Io,
    ) -> Result<(), Violation> {
        if matches!(&found, Found::At(segment) if !segment.is_a_value()) {
            return Err("an impossible value");
        } else if self
            .transfers
            .by_id
            .get(&id)
            .is_none_or(|it| it.owner != link || it.from.is_some())
        {
            return Ok(());
        }
        let Some(Purpose::Read(reader, wanted)) = self.end(id).map(|it| it.purpose) else {
            return Ok(());
        };
        match found {
            Found::At(from) => self.begin(Purpose::Read(reader, wanted), link, from, io),
            Found::Inline => {
                let pieces =
                    [Piece::Begin(payload.len()), Piece::Bytes(payload), Piece::End(Ok(()))];
                pieces.into_iter().for_each(|piece| give(reader, piece, io));
            }
            Found::Lost(problem) => {
                let own =
                    (link == LinkId::LOCAL).then(|| failure_of(wanted.value.serial)).flatten();
                give(reader, Piece::End(Err(own.unwrap_or(Cause::InputLost(problem)))), io);
            }
        }
        Ok(())
    }

    pub fn on_copy(&mut self, link: LinkId, from: Segment, io: &mut Io) -> Result<(), Violation> {
        let copies = &mut self.transfers.copies;
        if !from.is_a_value() || copies.values().filter(|it| **it == link).count() >= MAX_COPIES {
            return Err("an impossible value to hold, or too many");
        } else if copies.contains_key(&from.output) || self.held.contains_key(&from.output) {
            tell(link, ValueMessage::Copied(from.output, CopyEnd::Refused), io);
        } else {
            copies.insert(from.output, link);
            self.begin(Purpose::Copy(Vec::new()), link, from, io);
        }
        Ok(())
    }

    /// The driver has stored a value that was moved here, or could not.
    pub fn on_copied(&mut self, output: AttemptId, is_held: bool, io: &mut Io) {
        let owner = self.transfers.copies.remove(&output);
        let owner = owner.filter(|link| *link == LinkId::LOCAL || io.links.is_up(*link));
        if is_held {
            self.hold(output, owner, io);
        }
        let end = if is_held { CopyEnd::Held } else { CopyEnd::Refused };
        owner.into_iter().for_each(|link| tell(link, ValueMessage::Copied(output, end), io));
    }

    /// The values of an owner end with its link.
    pub(super) fn end_transfers(&mut self, link: LinkId, io: &mut Io) {
        let ids = self.transfers.by_id.iter().filter(|(_, it)| it.owner == link).map(|(id, _)| *id);
        for id in ids.collect::<Vec<_>>() {
            match self.end(id) {
                Some(Transfer { purpose: Purpose::Read(reader, wanted), .. }) => {
                    give(reader, out_of_reach(wanted.value), io)
                }
                Some(Transfer { from: Some(from), .. }) => {
                    _ = self.transfers.copies.remove(&from.output)
                }
                _ => {}
            }
        }
    }
}
