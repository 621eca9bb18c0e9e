package endpointtest

import (
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"

	"github.com/anyrdma/anyrdma/endpoint"
)

// victimVariable tells a copy of the test binary which listener to connect to.
const victimVariable = "ENDPOINTTEST_VICTIM_OF"

// outlive fills both of e's queues, has its peer die, and requires every
// operation to end once, with a cause that does not change.
func (c *check) outlive(e *end, remote endpoint.RemoteHandle, kill func()) {
	c.Helper()
	e.expect(e.Config().RecvDepth, 8)
	c.flood(e, remote, kill)
	// The kernel may free a dead process's memory before its connections.
	first := e.cause(append([]error{endpoint.CauseAccessViolation}, peerGone...)...)
	c.ok(e.Close(), "close")
	equal(c, "the cause after Close", e.cause().Cause, first.Cause)
}

func peerCrashes(c *check) {
	c.need(c.cfg.Faults.Crash != nil, "Faults.Crash")
	a, b := c.pair()
	c.outlive(a, floodTarget(b), func() { c.cfg.Faults.Crash(b.Route().Local) })
	a.ended(peerGone...)
}

func peerIsKilled(c *check) {
	c.need(c.cfg.Subprocess, "Config.Subprocess")
	if address := os.Getenv(victimVariable); address != "" {
		c.beVictim(address)
		return
	}
	listener := c.listen()
	kill := c.startVictim(listener.Addr())
	b := c.acceptor(c.next(listener), side{})
	inbox := b.expect(1, 12).Bytes
	c.ok(b.Accept(c.ctx, endpoint.Params{}), "accept")
	b.received(1)
	remote := endpoint.RemoteHandle{Addr: binary.BigEndian.Uint64(inbox), Key: binary.BigEndian.Uint32(inbox[8:]), Length: 2048}
	c.outlive(b, remote, kill)
}

// startVictim runs this same check in another process.
func (c *check) startVictim(listener netip.AddrPort) (kill func()) {
	self, err := os.Executable()
	c.ok(err, "find the test binary")
	levels := strings.Split(c.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	var output strings.Builder
	cmd := exec.Command(self, "-test.run="+strings.Join(levels, "/"))
	cmd.Env = append(os.Environ(), victimVariable+"="+listener.String())
	cmd.Stdout, cmd.Stderr = &output, &output
	_, err = cmd.StdinPipe()
	c.ok(err, "make a pipe")
	c.ok(cmd.Start(), "start the peer's process")
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c.Cleanup(func() {
		if kill(); c.Failed() {
			c.Logf("the peer's process wrote:\n%s", &output)
		}
	})
	return kill
}

// beVictim offers memory and waits to be killed. Its input ends if its parent dies first.
func (c *check) beVictim(address string) {
	listener, err := netip.ParseAddrPort(address)
	c.ok(err, "read "+victimVariable)
	a := c.dialer(c.resolve(listener), side{})
	handle := floodTarget(a)
	c.ok(a.Connect(c.ctx, endpoint.Params{}), "connect")
	offer := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, handle.Addr), handle.Key)
	a.do(sendOp(a.node.register(offer, endpoint.AccessSource)))
	_, _ = io.Copy(io.Discard, os.Stdin)
}
