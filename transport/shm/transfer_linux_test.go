package shm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/memfault"
)

// Each connection echoes messages of random sizes, with pauses that let some cool and the queues sleep.
func TestManyConnectionsShareTwoQueues(t *testing.T) {
	const conns, rounds = 100, 30
	near, far := new(worker), new(worker)
	type state struct {
		*end
		buf, want []byte
		left      int
	}
	states := map[*endpoint.Endpoint]*state{}
	random := rand.New(rand.NewPCG(1, 2))
	source := pattern(1, 2<<20)
	ask := func(s *state) {
		size := random.IntN(len(s.buf) >> random.IntN(16))
		s.want = source[random.IntN(1<<20):][:size]
		s.expect(s.buf)
		s.send(s.want)
	}
	var clients []*state
	for i := range conns {
		client, server := connect(t, near, far)
		size := 64 << 10
		if i%20 == 0 {
			size = 1 << 20
		}
		states[client.Endpoint] = &state{end: client, buf: make([]byte, size), left: 1 + random.IntN(rounds)}
		states[server.Endpoint] = &state{end: server, buf: server.expect(make([]byte, size))}
		clients = append(clients, states[client.Endpoint])
	}
	ctx, stop := context.WithCancel(deadline(t))
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() {
		for out := make([]endpoint.Completion, 8); ctx.Err() == nil; {
			n, _ := far.Wait(ctx, out)
			for _, done := range out[:n] {
				if s := states[done.Endpoint]; assert.NoError(t, done.Err()) && done.Kind == endpoint.OpRecv {
					echo := slices.Clone(s.buf[:done.Length])
					s.expect(s.buf)
					s.send(echo)
				}
			}
		}
	})
	for _, group := range [][]*state{clients, clients[:1], clients[conns/2:], clients[:conns/2]} {
		for _, s := range group {
			s.left = 1 + random.IntN(rounds)
			ask(s)
		}
		for out, busy := make([]endpoint.Completion, 1), len(group); busy > 0; {
			_, err := near.Wait(ctx, out)
			require.NoError(t, errors.Join(err, out[0].Err()))
			if s := states[out[0].Endpoint]; out[0].Kind == endpoint.OpRecv {
				require.True(t, bytes.Equal(s.want, s.buf[:out[0].Length]))
				if s.left--; s.left > 0 {
					ask(s)
				} else {
					busy--
				}
			}
		}
	}
}

// inspect calls look under the lock of e's poller.
func (e *end) inspect(look func(*poller)) {
	p := &e.conn().home.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	look(p)
}

func TestQuietConnectionsAreNotPolledAndStillHeard(t *testing.T) {
	shared := new(worker)
	var clients, servers []*end
	for range 5 * alwaysHot {
		client, server := connect(t, nil, shared)
		clients, servers = append(clients, client), append(servers, server)
	}
	out := make([]endpoint.Completion, 1)
	for hot := len(servers); hot > alwaysHot; {
		n, err := shared.Poll(out)
		require.NoError(t, errors.Join(err, servers[0].ctx.Err()))
		require.Zero(t, n)
		servers[0].inspect(func(p *poller) {
			if hot = len(p.hot); servers[0].conn().home.anyProdded.Load() {
				hot = len(servers)
			}
		})
	}
	for i, client := range clients {
		servers[i].expect(nil)
		client.send(nil)
		for n := 0; n == 0; {
			n, _ = shared.Poll(out)
			require.NoError(t, client.ctx.Err())
		}
		require.Same(t, servers[i].Endpoint, out[0].Endpoint)
	}
}

func TestOneWakeUpServesAllBusyConnections(t *testing.T) {
	shared := new(worker)
	var clients, servers []*end
	for range 2 * alwaysHot {
		client, server := connect(t, nil, shared)
		clients, servers = append(clients, client), append(servers, server)
	}
	// With the turn in the test's hands, no background goroutine sleeps on the queue.
	q := servers[0].conn().home
	q.wanted.Store(true)
	q.evict()
	q.turn.Lock()
	defer q.turn.Unlock()
	q.wanted.Store(false)
	armed := func() (n int) {
		for _, server := range servers {
			n += int(server.conn().link.own.armed.Load())
		}
		return n
	}
	var sleeper sync.WaitGroup
	sleeper.Go(func() {
		for !q.entries.Filled() {
			q.sleep(waiter)
		}
	})
	require.Eventually(t, func() bool { return armed() == len(servers) }, hangTime, time.Millisecond)
	servers[0].expect(nil)
	clients[0].send(nil)
	sleeper.Wait()
	assert.Zero(t, armed(), "so many peers would still make a system call")
}

func TestAmongManyBusyConnectionsEachUsesFewPages(t *testing.T) {
	shared := new(worker)
	client, server := connect(t, shared, nil)
	message := pattern(1, areaSize)
	got := server.expect(make([]byte, areaSize))
	for range alwaysHot {
		connect(t, shared, nil)
	}
	server.inspect(func(*poller) {
		client.inspect(func(p *poller) {
			for _, c := range p.conns {
				p.heat(c)
			}
			client.send(message)
		})
		assert.LessOrEqual(t, client.resident(), crowdedRuns*maxRun*unitSize+os.Getpagesize())
	})
	server.succeed(1)
	assert.Equal(t, message, got)
}

func TestLongReadsAndWritesNeedNobodyToPoll(t *testing.T) {
	client, server := connect(t, nil, nil)
	want, got := pattern(1, 5<<20+1), make([]byte, 5<<20+1)
	remote := server.expose(make([]byte, len(want)))
	client.post(endpoint.OpWrite, want, remote)
	client.post(endpoint.OpRead, got, remote)
	require.NoError(t, client.Disconnect(client.ctx))
	client.succeed(2)
	assert.True(t, bytes.Equal(want, got))
}

func TestWhatWasSentOutlivesItsSender(t *testing.T) {
	client, server := connect(t, nil, nil)
	got := server.expect(make([]byte, 100_000))
	server.inspect(func(*poller) {
		client.send(pattern(1, len(got)))
		require.NoError(t, client.Close())
	})
	server.succeed(1)
	assert.True(t, bytes.Equal(pattern(1, len(got)), got))
	assert.ErrorIs(t, server.ended(), endpoint.CauseDisconnected)
}

func TestAMessageThatIsCutShortIsNoCleanEnd(t *testing.T) {
	client, server := connect(t, nil, nil)
	server.expect(make([]byte, 2*areaSize))
	server.inspect(func(*poller) {
		client.send(make([]byte, 2*areaSize))
		client.Abort()
	})
	assert.ErrorIs(t, server.ended(), endpoint.CauseConnectionLost)
}

func TestDetachedAndDivertedMessage(t *testing.T) {
	client, server := connect(t, nil, nil)
	want := pattern(1, 2*areaSize)
	lent, own, diverted := slices.Clone(want), make([]byte, len(want)), make([]byte, len(want)-8)
	server.conn().SupplyRecvs(func(uint64, int) []byte { return own })
	server.expect(nil)
	require.True(t, server.conn().Divert(0, 8, diverted))
	assert.False(t, server.conn().Progressed())
	server.inspect(func(*poller) {
		client.send(lent)
		client.conn().Detach()
		clear(lent)
	})
	server.succeed(1)
	server.conn().Keep()
	assert.True(t, bytes.Equal(want, append(own[:8], diverted...)))
	assert.True(t, server.conn().Progressed())
}

func TestSendNowKeepsItsPlaceAndNeverWaits(t *testing.T) {
	const size = 30 << 10
	client, server := connect(t, nil, nil)
	require.False(t, client.conn().SendNow(make([]byte, maxSegment)), "it is more than a segment")
	var got [][]byte
	server.inspect(func(*poller) {
		for sent := true; sent; {
			message := pattern(byte(len(got)), size)
			got = append(got, server.expect(make([]byte, size)))
			if sent = client.conn().SendNow(message); !sent {
				client.send(message)
			}
		}
		assert.False(t, client.conn().SendNow(nil), "it must not pass the Send that waits")
	})
	require.Greater(t, len(got), 1)
	server.succeed(len(got))
	client.succeed(1)
	for i, message := range got {
		require.True(t, bytes.Equal(pattern(byte(i), size), message), i)
	}
	client.Abort()
	assert.False(t, client.conn().SendNow(nil))
}

// resident returns how much of the connection's memory has pages.
func (e *end) resident() (size int) {
	smaps, err := os.ReadFile("/proc/self/smaps")
	require.NoError(e.t, err)
	_, entry, found := strings.Cut("\n"+string(smaps), "\n"+strings.TrimPrefix(fmt.Sprintf("%p-", e.conn().link.meeting.Memory), "0x"))
	require.True(e.t, found)
	_, entry, _ = strings.Cut(entry, "Rss:")
	_, err = fmt.Sscan(entry, &size)
	require.NoError(e.t, err)
	return size << 10
}

func TestAnIdleConnectionGivesItsPagesBackAndKeepsNoTimer(t *testing.T) {
	saved := trimPeriod
	t.Cleanup(func() { trimPeriod = saved })
	trimPeriod = 10 * time.Millisecond
	client, server := connect(t, nil, nil)
	for range 2 {
		server.expect(make([]byte, areaSize))
		server.inspect(func(*poller) {
			client.send(make([]byte, areaSize))
			require.Greater(t, client.resident(), areaSize*3/4)
		})
		server.succeed(1)
		client.succeed(1)
		exchange(server, client, 1<<20)
		for _, e := range []*end{client, server} {
			require.Eventually(t, func() bool {
				tx := &e.conn().tx
				tx.mu.Lock()
				defer tx.mu.Unlock()
				return !tx.trimming
			}, hangTime, time.Millisecond)
		}
		assert.LessOrEqual(t, client.resident(), 3*max(unitSize, os.Getpagesize()))
	}
}

func TestATruncatedFileEndsOnlyItsConnection(t *testing.T) {
	for name, use := range map[string]func(owner, peer *end, gone []byte){
		"send":       func(owner, _ *end, gone []byte) { owner.send(gone) },
		"short send": func(owner, _ *end, gone []byte) { owner.send(gone[:8]) },
		"receive":    func(owner, peer *end, gone []byte) { owner.expect(gone); peer.send(make([]byte, len(gone))) },
		"read": func(owner, peer *end, gone []byte) {
			peer.post(endpoint.OpRead, make([]byte, len(gone)), owner.expose(gone))
		},
		"written": func(owner, peer *end, gone []byte) {
			peer.post(endpoint.OpWrite, make([]byte, len(gone)), owner.expose(gone))
		},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := os.Create(filepath.Join(t.TempDir(), "empty"))
			require.NoError(t, err)
			defer file.Close()
			gone, err := unix.Mmap(int(file.Fd()), 0, 100_000, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, unix.Munmap(gone)) })
			shared := new(worker)
			owner, peer := connect(t, shared, nil)
			bystander, other := connect(t, shared, nil)
			use(owner, peer, gone)
			assert.ErrorIs(t, owner.ended(), memfault.ErrFault)
			assert.ErrorIs(t, peer.ended(), endpoint.CauseOperationFailed)
			exchange(other, bystander, 100)
		})
	}
}

// pingPong gives run a function that makes one round trip, with a goroutine at the far end.
func pingPong(client, server *end, size int, run func(roundTrip func())) {
	turn := func(e *end) (send, await func() bool) {
		ops := []endpoint.Op{{Local: endpoint.Segment{Bytes: make([]byte, size)}}}
		recvs := []endpoint.Recv{{Local: endpoint.Segment{Bytes: e.expect(e.expect(make([]byte, size)))}}}
		out := make([]endpoint.Completion, 4)
		send = func() bool {
			_, err := e.PostSend(ops)
			_, _ = e.PostRecv(recvs) // It fails only after the end.
			return err == nil
		}
		await = func() bool {
			for {
				n, err := e.queue.Wait(context.Background(), out)
				for i := range n {
					if out[i].Kind == endpoint.OpRecv {
						return out[i].Status == endpoint.StatusOK
					}
				}
				if err != nil {
					return false
				}
			}
		}
		return send, await
	}
	ask, hear := turn(client)
	answer, listen := turn(server)
	var echo sync.WaitGroup
	defer echo.Wait()
	defer client.Abort()
	echo.Go(func() {
		for alive := true; alive; {
			alive = listen() && answer()
		}
	})
	run(func() {
		if !ask() || !hear() {
			client.t.Fatal(client.Err())
		}
	})
}

func TestARoundTripAllocatesNothing(t *testing.T) {
	client, server := connect(t, nil, nil)
	pingPong(client, server, 64, func(roundTrip func()) { assert.Zero(t, testing.AllocsPerRun(1000, roundTrip)) })
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, c := range []struct {
		size, idle int
		busy       bool
	}{{64, 0, true}, {64, 0, false}, {64, 1000, true}, {4 << 10, 0, true}, {64 << 10, 0, true}, {1 << 20, 0, true}} {
		b.Run(fmt.Sprintf("size=%d/idle=%d/busy=%v", c.size, c.idle, c.busy), func(b *testing.B) {
			near, far := &worker{busy: c.busy}, &worker{busy: c.busy}
			for range c.idle {
				connect(b, near, far)
			}
			client, server := connect(b, near, far)
			b.SetBytes(2 * int64(c.size))
			pingPong(client, server, c.size, func(roundTrip func()) {
				for b.Loop() {
					roundTrip()
				}
			})
		})
	}
}

// BenchmarkBusyConnections keeps a message of 64 bytes going on each, between two queues that may sleep.
func BenchmarkBusyConnections(b *testing.B) {
	for _, conns := range []int{16, 1000} {
		b.Run(fmt.Sprint(conns), func(b *testing.B) {
			near, far := new(worker), new(worker)
			var clients []*end
			for range conns {
				client, server := connect(b, near, far)
				client.expect(make([]byte, 64))
				server.expect(make([]byte, 64))
				clients = append(clients, client)
			}
			ctx, stop := context.WithCancel(context.Background())
			echo := func(w *worker, messages int) {
				local, out := endpoint.Segment{Bytes: make([]byte, 64)}, make([]endpoint.Completion, 64)
				for ops, recvs := []endpoint.Op{{Local: local}}, []endpoint.Recv{{Local: local}}; messages > 0 && ctx.Err() == nil; {
					n, _ := w.Wait(ctx, out)
					for _, done := range out[:n] {
						if done.Kind != endpoint.OpRecv {
							continue
						}
						_, _ = done.Endpoint.PostRecv(recvs) // If it fails, so does the Send.
						if _, err := done.Endpoint.PostSend(ops); err != nil {
							b.Error(err)
							stop()
						}
						messages--
					}
				}
			}
			for _, client := range clients {
				client.send(make([]byte, 64))
			}
			var serving sync.WaitGroup
			defer serving.Wait()
			defer stop()
			b.ResetTimer()
			serving.Go(func() { echo(far, math.MaxInt) })
			echo(near, b.N)
			b.StopTimer()
		})
	}
}

// BenchmarkTCPRoundTrip is the measure for BenchmarkRoundTrip.
func BenchmarkTCPRoundTrip(b *testing.B) {
	for _, size := range []int{64, 4 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(b, err)
			defer l.Close()
			client, err := net.Dial("tcp", l.Addr().String())
			require.NoError(b, err)
			defer client.Close()
			server, err := l.Accept()
			require.NoError(b, err)
			go func() {
				defer server.Close()
				for buf := make([]byte, size); ; {
					if _, err := io.ReadFull(server, buf); err != nil {
						return
					}
					_, _ = server.Write(buf)
				}
			}()
			b.SetBytes(2 * int64(size))
			for buf := make([]byte, size); b.Loop(); {
				_, _ = client.Write(buf)
				if _, err := io.ReadFull(client, buf); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
