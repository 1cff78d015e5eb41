//! A node with a free slot, and the nodes that have said they have work for it.

use super::Policy;
use crate::ids::LinkId;
use crate::link::Io;
use crate::member::Member;
use crate::policy::Victims;
use crate::wire::Message;

#[derive(Default)]
pub(crate) struct Thief {
    /// The other nodes with surplus, and the links to them.
    victims: Vec<Member>,
    links: Vec<LinkId>,
    /// This node has surplus for its own slots.
    at_home: bool,
    /// The one request that is open to another node.
    asking: Option<(LinkId, u64)>,
    asking_home: bool,
    serial: u64,
}

impl Thief {
    pub fn on_surplus(&mut self, link: LinkId, victim: &Member) {
        if link == LinkId::LOCAL {
            self.at_home = true;
        } else if !self.links.contains(&link) {
            self.links.push(link);
            self.victims.push(victim.clone());
        }
    }

    pub fn on_stolen(&mut self, link: LinkId, id: u64, more: bool) {
        if link == LinkId::LOCAL {
            (self.asking_home, self.at_home) = (false, more);
            return;
        }
        self.asking.take_if(|open| *open == (link, id));
        if let Some(place) = self.links.iter().position(|it| *it == link).filter(|_| !more) {
            self.links.swap_remove(place);
            self.victims.swap_remove(place);
        }
    }

    /// A victim that has gone quiet must not keep this node from asking others.
    pub fn set_healthy(&mut self, link: LinkId, is_healthy: bool) {
        if !is_healthy {
            self.asking.take_if(|(asked, _)| *asked == link);
        }
    }

    pub(super) fn down(&mut self, link: LinkId) {
        self.set_healthy(link, false);
        self.on_stolen(link, 0, false);
    }

    #[inline]
    pub(super) fn ask(&mut self, free: usize, policy: Option<&mut Policy>, io: &mut Io) {
        if free == 0 || self.asking_home {
            return;
        }
        let may_ask = self.asking.is_none() && !self.victims.is_empty();
        let link = if self.at_home {
            self.asking_home = true;
            LinkId::LOCAL
        } else if let Some(link) = policy.filter(|_| may_ask).and_then(|it| self.choose(it, io)) {
            self.serial += 1;
            self.asking.insert((link, self.serial)).0
        } else {
            return;
        };
        io.links.tell(link, Message::Steal { id: self.serial, slots: free as u32 });
    }

    fn choose(&mut self, policy: &mut Policy, io: &mut Io) -> Option<LinkId> {
        // The healthy ones come first.
        let mut healthy = 0;
        for place in 0..self.links.len() {
            if io.links.is_healthy(self.links[place]) {
                self.links.swap(healthy, place);
                self.victims.swap(healthy, place);
                healthy += 1;
            }
        }
        let candidates = Some(&self.victims[..healthy]).filter(|it| !it.is_empty())?;
        let place = policy.ask(io.fx, |policy, fx| {
            let mut cx = Victims { thief: &fx.me, candidates, now: fx.now, rng: &mut fx.rng };
            let find = |node: Member| {
                let place = candidates.iter().position(|it| *it == node);
                place.ok_or_else(|| format!("named {node}, which is no candidate"))
            };
            policy.choose(&mut cx).map(find).transpose()
        });
        Some(self.links[place??])
    }
}
