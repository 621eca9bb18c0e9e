package rdma

import (
	"context"
	"sync"
	"time"
)

// deadline is a net.Conn deadline as a context, which is cancelled when the
// time comes. Moving the time reaches the calls that already hold the context.
type deadline struct {
	mu     sync.Mutex
	ctx    context.Context
	cancel context.CancelFunc
	at     time.Time
	timer  *time.Timer
}

func (d *deadline) context() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx == nil {
		d.renew()
	}
	return d.ctx
}

func (d *deadline) renew() { d.ctx, d.cancel = context.WithCancel(context.Background()) }

func (d *deadline) set(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx == nil || d.ctx.Err() != nil {
		d.renew()
	}
	d.at = at
	d.arm()
}

func (d *deadline) arm() {
	if d.timer != nil {
		d.timer.Stop()
	}
	switch left := time.Until(d.at); {
	case d.at.IsZero():
	case left <= 0:
		d.cancel()
	case d.timer == nil:
		d.timer = time.AfterFunc(left, d.expire)
	default:
		d.timer.Reset(left)
	}
}

// expire looks at the time again, since it may have lost a race with set.
func (d *deadline) expire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.arm()
}
