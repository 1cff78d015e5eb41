//! What Tasklane's own simulation tests and the `chaos` command share.

use tasklane_sim::{Bug, Engine, Promise};

/// The promise whose checker is meant to catch a planted bug.
///
/// # Panics
/// For a bug that has been given none.
pub fn caught_by(bug: Bug) -> Promise {
    match bug {
        Bug::ResendLost | Bug::SilenceIgnored => Promise::ResolvesOnce,
        Bug::LostMeansHandedBack | Bug::RecallNotAwaited => Promise::AtMostOnce,
        Bug::StaleResultAccepted | Bug::LostMeansUnstarted => Promise::HonestOutcome,
        Bug::RetryDropped => Promise::FailoverSucceeds,
        Bug::LeaseSkipped => Promise::NoLateStart,
        Bug::ResetEndsLink => Promise::BlipIsFree,
        Bug::RedialsPileUp => Promise::NodeSurvives,
        Bug::GoodbyeTooEarly => Promise::DrainIsFree,
        Bug::RetryIgnoresFilter | Bug::VetoIgnored => Promise::PlacementHolds,
        Bug::ReadyListNotReordered | Bug::OnlyLastOvertaken => Promise::QueueOrder,
        Bug::CancelNotSent | Bug::CancelMissesBackoff | Bug::SlotFreedAtCancel => {
            Promise::CancelSticks
        }
        Bug::LostPeerForgotten | Bug::OrphansKept => Promise::NothingLeaks,
        Bug::DigestIgnored | Bug::LostOutputSkipped => Promise::JobIsExact,
        Bug::OutputsNotReleased | Bug::TreeKept => Promise::NothingLeaks,
        Bug::RelaySkipped | Bug::ResultsSwapped => Promise::HonestOutcome,
        Bug::DrainIgnoresOutputs => Promise::DrainIsFree,
        Bug::StealIgnoresFilter | Bug::ForkIgnoresFilter => Promise::PlacementHolds,
        Bug::ForkPlaceForgotten => Promise::JobIsExact,
        Bug::ThiefLossUnasked => Promise::AtMostOnce,
        Bug::AckBeforeCommit | Bug::ResendSkipped | Bug::AggregateForgotten => {
            Promise::AckIsWritten
        }
        Bug::PinIgnored => Promise::PlacementHolds,
        Bug::ShapeIgnored => Promise::ValueIsTrue,
        Bug::ScatterRenames | Bug::RerunKeepsToken => Promise::IdsHold,
        Bug::DiscoveryCutShort => Promise::ViewIsWhole,
        Bug::StrangerLinked => Promise::NoStrangers,
        Bug::TwinTakenForRestart => Promise::BlipIsFree,
        Bug::NoRescue | Bug::StallIgnored => Promise::NoIdleSlot,
        Bug::RetryReturns | Bug::NoProbation => Promise::RetriesMoveOn,
        Bug::NoOverdraft | Bug::StandstillIgnored | Bug::ParentsUnbounded | Bug::SlotNotKept => {
            Promise::NestingIsSafe
        }
        Bug::CongestionIgnored | Bug::IntakeUnbounded => Promise::MemoryIsBounded,
        Bug::BacklogUnordered | Bug::BatchNotReordered => Promise::QueueOrder,
        Bug::RivalNotStopped => Promise::CancelSticks,
        Bug::LossNotFedBack => Promise::FeedbackIsWhole,
        Bug::AckBeforeStored => Promise::AckIsKept,
        Bug::ConflictIgnored => Promise::OnePerId,
        Bug::EpochIgnored => Promise::OneOutcome,
        Bug::LapseIgnored => Promise::DurableEnds,
        Bug::TickSkipped => Promise::TickOnce,
        Bug::LeaveCostsALoss => Promise::RollIsFree,
        Bug::ResourcesOverdrawn | Bug::LargeDemandPassed => Promise::ResourcesHold,
        Bug::FailuresUncounted => Promise::FailuresAreSeen,
        Bug::DeadlockIgnored => Promise::ResolvesOnce,
        Bug::KeeperHasty | Bug::PermitFreedAtCancel | Bug::RateForgotten | Bug::GateIgnored => {
            Promise::LimitsHold
        }
        Bug::ValueNotFreed => Promise::NothingLeaks,
        Bug::ValueLeftBehind => Promise::DrainIsFree,
        Bug::FetchNotRestarted => Promise::JobIsExact,
        bug => panic!("no promise is meant to catch {bug}"),
    }
}

/// The one engine that can show a planted bug, if only one can.
pub fn engine_for(bug: Bug) -> Option<Engine> {
    match bug {
        Bug::SlotFreedAtCancel
        | Bug::RedialsPileUp
        | Bug::EpochIgnored
        | Bug::GateIgnored
        | Bug::FetchNotRestarted => Some(Engine::Core),
        Bug::ShapeIgnored | Bug::ScatterRenames | Bug::RerunKeepsToken | Bug::ResultsSwapped => {
            Some(Engine::Turmoil)
        }
        _ => None,
    }
}
