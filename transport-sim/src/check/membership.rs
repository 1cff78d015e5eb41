//! The promises about who is in a node's view.

use super::{Step, Verdict, ensure};
use crate::history::History;
use tasklane_core::internals::Event;

/// Whether anything has come between two lives since the younger began.
fn is_disturbed(history: &History, (a, b): (usize, usize), young: usize) -> bool {
    let (since, a, b) = (history.lives[young].began, &history.lives[a], &history.lives[b]);
    let lately = history.faults.iter().filter(|it| it.ended.is_none_or(|ended| ended >= since));
    let is_between = |it: &crate::FaultRecord| {
        it.fault.action.interrupts(a.node, b.node)
            || it.fault.action.slows(a.node, b.node).is_some()
    };
    [a, b].iter().any(|it| it.ended.is_some() || it.leave_by.is_some()) || { lately }
        .any(is_between)
}

/// A node's first submission finds in its view every node that its peers knew when it started.
#[inline(always)]
pub(super) fn view_is_whole(step: &Step) -> Verdict {
    let (history, life) = (step.history, step.life);
    let me = &history.lives[life];
    if !matches!(step.event, Event::Submitted(_)) || !me.tasks.is_empty() {
        return Ok(());
    }
    for &(peer, known) in &me.known_at_start {
        let it = &history.lives[known].member;
        let is_sought = it.address().is_some() || (me.member.address().is_some() && it.slots() > 0);
        let still_known = peer == known || history.peer_view(peer, known).linked;
        let pairs = [(life, peer), (life, known), (peer, known)];
        let is_calm = !pairs.into_iter().any(|pair| is_disturbed(history, pair, life));
        ensure!(
            history.peer_view(life, known).linked || !(is_sought && still_known && is_calm),
            "{} submitted without {} in its view, which its peer {} knew",
            history.life_name(life),
            history.life_name(known),
            history.life_name(peer)
        );
    }
    Ok(())
}

#[inline(always)]
pub(super) fn no_strangers(step: &Step) -> Verdict {
    let (history, Event::LinkUp(peer)) = (step.history, step.event) else { return Ok(()) };
    let Some(peer) = history.life_of(peer.id()) else { return Ok(()) };
    ensure!(
        !(history.lives[step.life].is_stranger || history.lives[peer].is_stranger),
        "{} linked to {}, which is of another cluster",
        history.life_name(step.life),
        history.life_name(peer)
    );
    Ok(())
}
