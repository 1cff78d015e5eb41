//! A node's description, and its start.

use super::node::Node;
use super::policies::{Collocate, MappingPolicy, Priority, QueuePolicy, StealHalf, StealPolicy};
use crate::aggregate::Sink;
use crate::driver;
use crate::mapreduce::{self, MapReduce};
use crate::state::registration::Registration;
use crate::state::shared::{KeepAlive, Shared, States};
use crate::state::spill::Budget;
use crate::task::Task;
use crate::task::error::StartError;
use crate::transport::Transport;
use std::any::TypeId;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::internals::SharedPolicy;
use tasklane_core::internals::durable::{DEFAULT_RETENTION, Setup};
use tasklane_core::internals::{Config, Core, DEFAULT_DEPTH, Options, Profile, SLOTLESS, Settings};
use tasklane_core::store::Store;
use tasklane_core::{SettingError, Time};

/// Deeper values could overflow a slot's stack while they are decoded.
pub(crate) const MAX_DEPTH: usize = 512;

/// Any less, and a result could be gone before those who wait for it have read it.
const MIN_RETENTION: Duration = Duration::from_secs(1);

/// Describes a node. Settings that cannot work are refused by [`start`](Self::start).
#[must_use = "a builder does nothing until it is started"]
pub struct NodeBuilder {
    name: Option<String>,
    machine: Option<String>,
    slots: Option<usize>,
    profile: Profile,
    settings: Settings,
    max_value_depth: usize,
    budget: Budget,
    tasks: Vec<Registration>,
    states: States,
    queue: Box<dyn QueuePolicy>,
    steal: Box<dyn StealPolicy>,
    /// Those of its default executor.
    options: Options,
    /// With whether it is passive.
    store: Option<(Arc<dyn Store>, bool)>,
    retention: [Duration; 2],
    durable_mappings: BTreeMap<&'static str, SharedPolicy<dyn MappingPolicy>>,
}

tasklane_core::opaque_debug!(NodeBuilder);

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($value:ident: $kind:ty) => |$this:ident| $set:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $kind) -> Self {
            let $this = &mut self;
            $set;
            self
        }
    )*};
}

impl NodeBuilder {
    pub(crate) fn new() -> Self {
        Self {
            name: None,
            machine: None,
            slots: None,
            profile: Profile::default(),
            settings: Settings::default(),
            max_value_depth: DEFAULT_DEPTH,
            budget: Budget::default(),
            tasks: Vec::new(),
            states: States::new(),
            queue: Box::new(Priority::new()),
            steal: Box::new(StealHalf),
            options: Options::new(Collocate::new()),
            store: None,
            retention: DEFAULT_RETENTION,
            durable_mappings: BTreeMap::new(),
        }
    }

    setters! {
        /// The name that a restart keeps, and with it the node's keys. The default is its address,
        /// or a random name if it has none.
        name(name: impl Into<String>) => |it| it.name = Some(name.into());
        /// Nodes link only within one cluster. The default is `tasklane`.
        cluster(name: impl Into<String>) => |it| it.settings.cluster = name.into();
        /// How many attempts run at once. The default is the machine's cores; with 0 the node only
        /// submits.
        slots(slots: usize) => |it| it.slots = Some(slots);
        /// How many [`slotless`](crate::Executor::slotless) attempts run at once. The default is 256.
        max_slotless(count: u32) => |it| it.profile.resources.insert(SLOTLESS.into(), count);
        /// The node's data centre or zone, for scopes.
        site(site: impl Into<String>) => |it| it.profile.site = site.into();
        /// The node's rack within its site, for scopes.
        rack(rack: impl Into<String>) => |it| it.profile.rack = rack.into();
        /// The node's machine within its rack, for scopes. The default is the host's name.
        machine(machine: impl Into<String>) => |it| it.machine = Some(machine.into());
        /// Adds addresses to dial for as long as the node lives. Any one live node is enough to find
        /// the rest, and the node's own address may be among them.
        peers(peers: impl IntoIterator<Item = impl ToString>) =>
            |it| it.settings.peers.extend(peers.into_iter().map(|peer| peer.to_string()));
        /// The silence after which a peer counts as lost. The default is 5 seconds. An outage of
        /// less than half of it costs nothing.
        failure_timeout(timeout: Duration) => |it| it.settings.failure_timeout = timeout;
        /// Whether a peer counts as dead at once when its connection closes and a redial is refused.
        /// The default is true. Switch it off where a proxy or a firewall may refuse in a live
        /// node's stead.
        trust_refusals(trust: bool) => |it| it.settings.trust_refusals = trust;
        /// With fewer members in view, this node included, it makes no new attempt, and its waiting
        /// tasks fail as `TooFewMembers` after `placement_timeout`. The default is 1.
        min_members(count: usize) => |it| it.settings.min_members = count;
        /// How long a task waits while no node can take it. The default is 5 seconds.
        placement_timeout(timeout: Duration) => |it| it.settings.placement_timeout = timeout;
        /// The largest encoded task with its keys, result or checkpoint. The default is 64 MiB.
        max_payload(bytes: usize) => |it| it.settings.max_payload = bytes;
        /// How deeply a task, result, key or checkpoint may nest. The default is 128, the most 512.
        max_value_depth(levels: usize) => |it| it.max_value_depth = levels;
        /// The most tasks that this node owns, unread results included. The default is 1,000,000.
        max_tasks(count: usize) => |it| it.settings.max_tasks = count;
        /// The most bytes of tasks, checkpoints and unread results, past which submissions are
        /// refused. Once unread results fill half of it, only the tasks that are awaited run. The
        /// default is 1 GiB.
        max_task_bytes(bytes: usize) => |it| it.settings.max_task_bytes = bytes;
        /// The memory for the shuffles of all MapReduce jobs on this node and for the values that it keeps,
        /// past which they spill to disk. The default is 256 MiB, and the least 1 KiB.
        shuffle_memory(bytes: usize) => |it| it.budget.memory = bytes;
        /// The folder for the spill file. `start` fails if no file can be made there. The default is
        /// the system's temporary folder; or, where that is memory, a usual one on a disk, such as
        /// `/var/tmp`.
        spill_folder(folder: impl Into<PathBuf>) => |it| it.budget.folder = folder.into().into();
        /// The memory for the records that all the aggregators on this node have buffered, past which
        /// producers wait. As a producer, the node keeps up to a quarter as much for each sink that it
        /// writes to. The default is 256 MiB, and the least 1 KiB.
        aggregator_memory(bytes: usize) => |it| it.settings.aggregator_memory = bytes;
        /// The memory for other nodes' tasks that wait on this one, and for results that it has yet to
        /// send them. Past it, tasks wait at their owners. The default is 256 MiB, and the least 1 KiB.
        worker_memory(bytes: usize) => |it| it.settings.worker_memory = bytes;
        /// How deep a tree of forks may grow on this node. The default is 1,000,000.
        max_fork_depth(levels: usize) => |it| it.settings.max_fork_depth = levels;
        /// Whom this node asks for work when it is idle, and how much it gives of its forks and of
        /// the tasks that it owns. The default is [`StealHalf`].
        steal(policy: impl StealPolicy) => |it| it.steal = Box::new(policy);
        /// Orders the attempts that wait on this node and, if it has a
        /// [`backlog_order`](QueuePolicy::backlog_order), the tasks that this node owns. The default is [`Priority`].
        queue(policy: impl QueuePolicy) => |it| it.queue = Box::new(policy);
        /// The database for [durable tasks](crate::Durable). The node submits to it, makes the tasks of
        /// its schedules, and claims what any node in view can run. Workers need none.
        store(store: impl Store) => |it| it.store = Some((Arc::new(store), false));
        /// As [`store`](Self::store), for a tool that comes and goes: the node submits and asks, and
        /// claims nothing. It has no [`slots`](Self::slots) unless it is given some.
        passive_store(store: impl Store) => |it| {
            it.slots.get_or_insert(0);
            it.store = Some((Arc::new(store), true));
        };
        /// How long a durable task is kept after it has succeeded or was cancelled. The default is a day.
        /// Of several nodes' settings, the shortest holds.
        retention(time: Duration) => |it| it.retention[0] = time;
        /// The same for one that has failed. The default is 14 days.
        failed_retention(time: Duration) => |it| it.retention[1] = time;
    }

    /// Chooses the workers of the durable tasks with `T`'s name that this node claims.
    pub fn durable_mapping<T: Task>(mut self, policy: impl MappingPolicy) -> Self {
        self.durable_mappings.insert(T::NAME, SharedPolicy::mapping(policy));
        self
    }

    /// A fact about this node, for filters and policies.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.profile.labels.insert(key.into(), value.into());
        self
    }

    /// Gives this node so many units of something that tasks can [need](crate::Executor::needs), such
    /// as GPUs or gigabytes. The units are numbered from 0.
    pub fn resource(mut self, name: impl Into<String>, units: u32) -> Self {
        self.profile.resources.insert(name.into(), units);
        self
    }

    /// Lets this node run `T`. Submitting needs no registration.
    pub fn register<T: Task>(mut self) -> Self {
        self.tasks.push(crate::task::registration::<T>());
        self
    }

    /// Lets this node run the maps and reduces of `J`. Starting a job needs no registration.
    pub fn register_job<J: MapReduce>(mut self) -> Self {
        self.tasks.push(mapreduce::registration::<J>());
        self
    }

    /// Lets this node run aggregators that write to an `S`. Writing to one needs no registration.
    pub fn register_sink<S: Sink>(mut self) -> Self {
        self.tasks.push(crate::aggregate::registration::<S>());
        self
    }

    /// A value that this node's tasks get from [`Context::state`](crate::Context::state). It
    /// replaces any earlier one of its type.
    pub fn state<S: Send + Sync + 'static>(self, state: S) -> Self {
        self.shared_state(Arc::new(state))
    }

    /// As [`state`](Self::state), for a value that others hold too. Tasks ask for an `S`.
    pub fn shared_state<S: Send + Sync + 'static>(mut self, state: Arc<S>) -> Self {
        self.states.insert(TypeId::of::<S>(), state);
        self
    }

    /// Lets the simulator put a watcher around the queue policy.
    #[doc(hidden)]
    pub fn wrap_queue(
        self,
        wrap: impl FnOnce(Box<dyn QueuePolicy>) -> Box<dyn QueuePolicy>,
    ) -> Self {
        Self { queue: wrap(self.queue), ..self }
    }

    /// Lets the simulator give every executor the policies that are being tried.
    #[doc(hidden)]
    pub fn default_options(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Starts the node. Its tasks run on the caller's tokio runtime; its links are served by a
    /// thread of their own.
    ///
    /// It returns when the node is linked to the cluster that its [`peers`](Self::peers) know. An
    /// address that refuses costs no wait. One that stays silent is waited for until nothing has
    /// been heard for 2 seconds, or half of `failure_timeout` if that is less; and the whole wait
    /// ends after `failure_timeout`.
    ///
    /// It logs a warning if the program was built with `panic = "abort"`, under which a panic in a
    /// task or a policy ends the process.
    ///
    /// # Errors
    /// A setting that cannot work, or a transport that cannot listen.
    pub async fn start(self, transport: impl Transport) -> Result<Node, StartError> {
        let Self {
            name,
            machine,
            slots,
            mut profile,
            settings,
            max_value_depth,
            mut budget,
            tasks,
            states,
            queue,
            steal,
            options,
            store,
            retention,
            durable_mappings,
        } = self;
        if !(1..=MAX_DEPTH).contains(&max_value_depth) {
            Err(SettingError::new(
                "max_value_depth",
                format!("must be between 1 and {MAX_DEPTH}"),
            ))?;
        }
        if budget.memory < 1 << 10 {
            Err(SettingError::new("shuffle_memory", "is below 1 KiB"))?;
        }
        if retention.iter().any(|time| *time < MIN_RETENTION) {
            Err(SettingError::new("retention", "or `failed_retention` is below a second"))?;
        }
        transport.preflight()?;
        let host = transport.host()?;
        if let Some(folder) = budget.folder.get_mut() {
            *folder = host.check_spill_folder(folder).map_err(|error| {
                let problem = format!("cannot be used: {}: {error}", folder.display());
                SettingError::new("spill_folder", problem)
            })?;
        }
        let facts = host.facts();
        profile.address = transport.address();
        let anonymous = || format!("client-{:08x}", facts.entropy >> 32);
        profile.is_named = name.is_some();
        profile.name = name.or(profile.address.clone()).unwrap_or_else(anonymous);
        profile.machine = machine.unwrap_or(facts.machine);
        profile.slots = slots.unwrap_or(facts.cores).try_into().unwrap_or(u32::MAX);
        let mut config = Config::new(profile, queue, facts.entropy);
        (config.settings, config.steal) = (settings.clone(), Some(steal));
        config.kinds = tasks.iter().map(|task| task.kind).collect();
        (config.born, config.record, config.bug) =
            (facts.wall_clock, host.is_recording(), facts.bug);
        config.durable = store.as_ref().map(|(store, is_passive)| Setup {
            calendar: store.calendar(),
            is_passive: *is_passive,
            retention,
            mappings: durable_mappings,
            kinds: config.kinds.clone(),
            default_mapping: options.mapping.clone(),
        });
        let core = Core::new(config, Time::ZERO + host.now())?;
        let checked = settings.peers.iter().try_for_each(|peer| transport.check(peer));
        checked.map_err(|error| SettingError::new("peers", format!("cannot be used: {error}")))?;
        if facts.aborts_on_panic {
            tracing::warn!(
                node = core.me().name(),
                "built with `panic = \"abort\"`: a panic in a task or a policy will end this \
                 process, and each that retries the task; build with `panic = \"unwind\"`"
            );
        }
        let mut shared = Shared::new(
            core.me().clone(),
            host,
            (&settings, max_value_depth, budget),
            tasks,
            states,
        );
        (shared.bug, shared.store) = (facts.bug, store.map(|(store, _)| store));
        let defaults = Arc::make_mut(&mut shared.options);
        (defaults.mapping, defaults.failover) = (options.mapping, options.failover);
        let keep_alive = KeepAlive(Arc::new(shared));
        driver::start(core, keep_alive.0.clone(), transport).await?;
        keep_alive.0.watch(|view| (view.discovered || view.stopped).then_some(())).await;
        Ok(Node::new(keep_alive))
    }
}
