package pool

import (
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/loadshed"
)

// GetSettings returns the settings in force.
func (p *Pool) GetSettings() hooks.Settings {
	p.mu.Lock()
	defer p.mu.UnlockUnchanged()
	return *p.settings
}

// Tune replaces the settings with what change returns for them. It calls change under the mutex.
func (p *Pool) Tune(change func(hooks.Settings) (hooks.Settings, error)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != phaseOpen {
		return p.errClosed
	}
	before := *p.settings
	after, err := change(before)
	if err != nil {
		return p.WrapError(err)
	}
	if after == before {
		return nil
	}
	p.mu.DeferLocked(func() { p.observer.Hooks.Tuned(before, after) })

	now, reapableCount := p.mu.Now(), p.countReapableLocked()
	p.observer.SetSettingsLocked(after)
	p.scheduler.SetCapacity(p.getQueueCapacityLocked())
	p.limitReservedCountLocked()
	if before.MaxWait == 0 {
		p.admission.maxWaitSince = now
	}
	p.expireLocked(now)
	if !after.Shedding {
		p.overload.shedder = loadshed.Controller{}
	}
	if p.countReapableLocked() > reapableCount {
		// A worker's keep-alive starts when it stops being one that the pool must keep.
		for w := range p.workers.parked.All() {
			if reapableCount <= 0 {
				w.idleSince = now
			}
			reapableCount--
		}
	}
	p.dispatchLocked()
	p.withdrawSubmittersLocked()
	return nil
}

// Pause keeps tasks from being assigned until Resume or a shutdown.
func (p *Pool) Pause() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != phaseOpen {
		return p.errClosed
	}
	p.isPaused = true
	return nil
}

// Resume undoes Pause.
func (p *Pool) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isPaused {
		p.resumeLocked()
	}
}

// resumeLocked also lets blocked submitters follow a new phase.
func (p *Pool) resumeLocked() {
	p.isPaused = false
	p.withdrawSubmittersLocked()
}
