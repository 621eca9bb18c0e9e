package endpoint

// Adapter is the device that serves a route. It needs no closing, and is safe
// for concurrent use. Endpoints can share a Domain or a queue if their Adapters
// are equal, so an Adapter is a good map key for such objects.
type Adapter struct {
	impl BackendAdapter
	caps Capabilities
}

// NewDomain makes a protection domain.
func (a Adapter) NewDomain() (*Domain, error) {
	if a.impl == nil {
		return nil, errZeroAdapter
	}
	impl, err := a.impl.NewDomain()
	if err != nil {
		return nil, err
	}
	return &Domain{adapter: a, impl: impl}, nil
}

var errZeroAdapter = invalid("the Adapter did not come from a Target or a Request")

// Domain is a protection domain: the peers of its endpoints can reach the
// memory exposed in it, and no other. It is safe for concurrent use.
type Domain struct {
	adapter Adapter
	impl    BackendDomain
	life    lifetime
}

// Close frees the domain. It fails with ErrInUse while anything made in it is open.
func (d *Domain) Close() error { return d.life.close("domain", d.impl.Close) }

// Backend is for backends: it returns their side of d.
func (d *Domain) Backend() BackendDomain { return d.impl }

// newMemory makes a region or window that keeps d open.
func (d *Domain) newMemory(m *memory, create func() (BackendMemory, error)) (err error) {
	if err := d.life.acquire("domain"); err != nil {
		return err
	}
	m.domain = d
	if m.impl, err = create(); err != nil {
		d.life.release()
	}
	return err
}
