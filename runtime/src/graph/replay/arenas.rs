//! The arenas that several plans share. A run takes a set of them, and then puts it back.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Replayer;
use super::instance::Instance;
use crate::error::Result;
use crate::graph::passes::Arena;
use crate::memory::{Allocator, Holder, Reclaimable, make_reclaimable};
use crate::place::Place;

/// The workspaces that no run is using.
pub(in crate::graph) struct ArenaPool(Mutex<Vec<Workspace>>);

/// An arena for each place, as large as any plan has needed so far, and what each plan has prepared on those.
struct Workspace {
    /// The place of the plans' first stream. The replicas of a function would gain nothing from each other's arenas.
    home: Option<Place>,
    arenas: Vec<Holder>,
    tenants: Vec<Tenant>,
}

struct Tenant {
    /// What the plan needs of each arena. The allocation also tells one plan from another, and whether it still exists.
    needs: Weak<[Arena]>,
    instance: Instance,
}

impl ArenaPool {
    pub(in crate::graph) fn new() -> Arc<Self> {
        let pool = Arc::new(Self(Mutex::default()));
        make_reclaimable(&pool);
        pool
    }

    /// Calls `run` with an instance of the plan, whose arenas nothing else uses meanwhile.
    pub(super) fn lend<R>(
        &self,
        replayer: &Replayer,
        run: impl FnOnce(&mut Instance) -> Result<R>,
    ) -> Result<R> {
        let home = replayer.schedule.streams.first().map(|stream| stream.place);
        let mut idle = self.0.lock();
        let prepared = idle.iter().rposition(|it| it.position(replayer).is_some());
        let found = prepared.or_else(|| idle.iter().rposition(|it| it.home == home));
        let taken = found.map(|index| idle.remove(index));
        drop(idle);

        let mut workspace =
            taken.unwrap_or(Workspace { home, arenas: Vec::new(), tenants: Vec::new() });
        let result = run(workspace.instance(replayer)?);
        self.0.lock().push(workspace);
        result
    }

    /// Drops what was prepared for a plan that is going, and the arenas that the remaining plans would mostly leave empty.
    pub(super) fn forget(&self, replayer: &Replayer) {
        let mut idle = self.0.lock();
        let is_gone = |it: &mut Tenant| it.is_of(replayer) || it.needs.strong_count() == 0;
        let tenants: Vec<_> =
            idle.iter_mut().flat_map(|it| it.tenants.extract_if(.., is_gone)).collect();
        let workspaces: Vec<_> = idle.extract_if(.., |it| !it.is_worth_keeping()).collect();
        // Dropping an instance may wait for its device, so the lock is released first.
        drop((idle, tenants, workspaces));
    }
}

impl Reclaimable for ArenaPool {
    fn release(&self, place: Place) {
        let is_there = |it: &mut Workspace| it.arenas.iter().any(|arena| arena.place() == place);
        let released: Vec<_> = self.0.lock().extract_if(.., is_there).collect();
        // Dropping an instance may wait for its device, so the lock is not held meanwhile.
        drop(released);
    }
}

impl Tenant {
    fn is_of(&self, replayer: &Replayer) -> bool {
        std::ptr::addr_eq(self.needs.as_ptr(), Arc::as_ptr(&replayer.offsets.arenas))
    }
}

impl Workspace {
    fn position(&self, replayer: &Replayer) -> Option<usize> {
        self.tenants.iter().position(|tenant| tenant.is_of(replayer))
    }

    fn instance(&mut self, replayer: &Replayer) -> Result<&mut Instance> {
        if let Some(index) = self.position(replayer) {
            return Ok(&mut self.tenants[index].instance);
        }
        let needs = &replayer.offsets.arenas;
        let arenas = needs.iter().map(|need| self.arena(need)).collect::<Result<_>>()?;
        let tenant =
            Tenant { needs: Arc::downgrade(needs), instance: Instance::new(replayer, arenas)? };
        Ok(&mut self.tenants.push_mut(tenant).instance)
    }

    fn arena(&mut self, &Arena { place, bytes, .. }: &Arena) -> Result<Holder> {
        match self.arenas.iter().position(|arena| arena.place() == place) {
            Some(index) if self.arenas[index].size() >= bytes => {
                return Ok(self.arenas[index].clone());
            }
            Some(index) => {
                // Recordings hold the old arena's addresses, so each plan prepares again when it next runs.
                self.tenants.clear();
                self.arenas.remove(index);
            }
            None => {}
        }
        Ok(self.arenas.push_mut(Holder::new(&Allocator::of(place)?, bytes)?).clone())
    }

    fn is_worth_keeping(&self) -> bool {
        let needs: Vec<_> = self.tenants.iter().filter_map(|it| it.needs.upgrade()).collect();
        let is_half_used = |arena: &Holder| {
            let mut all = needs.iter().flat_map(|it| it.iter());
            all.any(|need| need.place == arena.place() && need.bytes >= arena.size() / 2)
        };
        !needs.is_empty() && self.arenas.iter().all(is_half_used)
    }
}
