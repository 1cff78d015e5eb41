//! Known bugs that can be switched on to prove that the simulator's checkers catch them.

/// A bug to plant. Without the `planted-bugs` feature nothing can switch one on, and the code
/// behind it is compiled out.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Bug {
    /// Unacknowledged chunks are forgotten when a link resumes.
    ResendLost,
    /// A closed connection ends its link.
    ResetEndsLink,
    /// Every dial that has waited out an outage goes on to a handshake.
    RedialsPileUp,
    /// Silence never ends a link.
    SilenceIgnored,
    /// A lost peer is never dialled again.
    LostPeerForgotten,
    /// A dial to a learned address links to whoever answers.
    StrangerLinked,
    /// A live peer's link is ended when another of its name answers at its address.
    TwinTakenForRestart,
    /// A new node takes the first peer that it links to for the whole cluster.
    DiscoveryCutShort,
    /// The start lease is not checked.
    LeaseSkipped,
    /// A replaced attempt's value resolves its task.
    StaleResultAccepted,
    /// An attempt lost with its node is said not to have started.
    LostMeansUnstarted,
    /// An attempt lost with its node is placed again without asking the failover policy.
    LostMeansHandedBack,
    /// A recalled attempt is placed again before its worker has let go.
    RecallNotAwaited,
    /// A retry granted after a lost node is not made.
    RetryDropped,
    /// A retry may go to any node, whatever the filter says.
    RetryIgnoresFilter,
    /// The mapping policy's veto is not asked for.
    VetoIgnored,
    /// A cancelled task's attempt is not told to stop, though its owner's event says that it was.
    CancelNotSent,
    /// A task that waits for its retry ignores a cancel.
    CancelMissesBackoff,
    /// An attempt's slot is given away as soon as it is told to stop. Slots belong to the driver,
    /// so it is the simulator that plants this one.
    SlotFreedAtCancel,
    /// A higher priority does not overtake the ready list.
    ReadyListNotReordered,
    /// A newcomer is compared only with the last attempt on the ready list.
    OnlyLastOvertaken,
    /// A leaving node says goodbye without waiting for its work.
    GoodbyeTooEarly,
    /// The attempts of a lost owner stay in the queue.
    OrphansKept,
    /// The tree of an attempt that has forked is remembered for ever. No gauge counts it.
    TreeKept,
    /// A rerun map whose output differs does not start the reduces again.
    DigestIgnored,
    /// A reduce runs without an output that was lost.
    LostOutputSkipped,
    /// A job that ends leaves its outputs on their workers.
    OutputsNotReleased,
    /// A reducer that cannot reach a holder takes the output for lost.
    RelaySkipped,
    /// A draining node is let go while it holds outputs.
    DrainIgnoresOutputs,
    /// A task may be stolen by any node that has its type.
    StealIgnoresFilter,
    /// A fork may be stolen by a node outside its root's filter.
    ForkIgnoresFilter,
    /// A stolen fork forgets where in its tree it is.
    ForkPlaceForgotten,
    /// A fork that was lost with its thief runs again without asking the root's policy.
    ThiefLossUnasked,
    /// The parts that a retried part scatters into get new ids.
    ScatterRenames,
    /// A fork that runs again has the fencing token of its lost run.
    RerunKeepsToken,
    /// A task is decoded without a check of its shape. This one is in the runtime.
    ShapeIgnored,
    /// Two tasks that end together get each other's outcomes. This one is in the runtime.
    ResultsSwapped,
    /// A record is acknowledged when it arrives.
    AckBeforeCommit,
    /// A producer takes all that it sent to a lost aggregator as written.
    ResendSkipped,
    /// An aggregator's successor starts without its checkpoint.
    AggregateForgotten,
    /// A pinned aggregator fails over to another node.
    PinIgnored,
    /// Only stealing moves a task that waits for a busy node.
    NoRescue,
    /// A worker that starts nothing goes on getting tasks.
    StallIgnored,
    /// A retry may go to a node that has failed the task.
    RetryReturns,
    /// A worker that fails every task gets as many as it has room for.
    NoProbation,
    /// Nested work waits for a slot, however long that takes.
    NoOverdraft,
    /// A parent that holds a lock waits for ever behind its like, who want that lock.
    StandstillIgnored,
    /// A worker is sent parents for as long as it has a free slot.
    ParentsUnbounded,
    /// An urgent parent's slot goes to whatever is next.
    SlotNotKept,
    /// Tasks are sent however many results are unread.
    CongestionIgnored,
    /// A worker lets every owner send all that it has credit for.
    IntakeUnbounded,
    /// An owner sends its tasks in the order of submission, whatever the queue policy says.
    BacklogUnordered,
    /// The attempt that loses a race is not told to stop.
    RivalNotStopped,
    /// A policy is not told of the attempts that were lost with their node.
    LossNotFedBack,
    /// While its store fails, a node acknowledges submissions unstored.
    AckBeforeStored,
    /// A submission under an id that is taken always succeeds.
    ConflictIgnored,
    /// The end of a claim is written whatever its epoch. This one is in the simulator's store.
    EpochIgnored,
    /// A silent node keeps its claims for ever.
    LapseIgnored,
    /// A schedule leaves out every second instant.
    TickSkipped,
    /// A task that outlasts the grace period of a leave counts as a lost node.
    LeaveCostsALoss,
    /// While one attempt waits for resources, the next starts whatever is free.
    ResourcesOverdrawn,
    /// An attempt that waits for resources keeps none from smaller demands.
    LargeDemandPassed,
    /// A child waits for ever for what its parent holds.
    DeadlockIgnored,
    /// A new keeper grants permits before it has heard who holds some.
    KeeperHasty,
    /// A permit comes back when its attempt is told to stop, and not when that has.
    PermitFreedAtCancel,
    /// A permit of a rate comes back at the end of its attempt.
    RateForgotten,
    /// A kept value stays on its worker after its last reference has gone.
    ValueNotFreed,
    /// A node is let go while it holds kept values.
    ValueLeftBehind,
    /// The pieces of a value that were fetched before it moved are kept.
    FetchNotRestarted,
    /// A durable task is claimed whatever its limit.
    GateIgnored,
    /// Failures past the log's bound are not counted.
    FailuresUncounted,
    /// A batch goes to the end of the ready list, whatever it should overtake.
    BatchNotReordered,
}

impl Bug {
    /// Whether this is the one that has been switched on.
    #[doc(hidden)]
    #[inline]
    pub fn is(self, planted: Option<Self>) -> bool {
        cfg!(feature = "planted-bugs") && planted == Some(self)
    }
}
