package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/anyrdma/anyrdma/rdma"
)

// pinger times round trips to an echo server, and checks each reply.
type pinger struct {
	conn       *rdma.Conn
	msg, reply []byte
	sequence   uint64
	times      *hdrhistogram.Histogram
}

const longestRoundTrip = time.Hour

func newPinger(conn *rdma.Conn, n size) *pinger {
	const digits = 3
	return &pinger{conn: conn, msg: pattern(n), reply: make([]byte, n), times: hdrhistogram.New(1, int64(longestRoundTrip), digits)}
}

func (p *pinger) ping(ctx context.Context) error {
	// The stamps keep a stale reply from passing.
	p.sequence++
	var stamp [8]byte
	binary.LittleEndian.PutUint64(stamp[:], p.sequence)
	const stampInterval = 4096
	for offset := 0; offset < len(p.msg); offset += stampInterval {
		copy(p.msg[offset:], stamp[:])
	}

	start := time.Now()
	if err := p.conn.Send(ctx, p.msg); err != nil {
		return err
	}
	reply, err := p.conn.Recv(ctx, p.reply)
	elapsed := time.Since(start)
	if err != nil {
		return fmt.Errorf("no reply to message %d: %w", p.sequence, err)
	}
	if !bytes.Equal(reply, p.msg) {
		return fmt.Errorf("reply %d (%d bytes) differs from the %d bytes that were sent", p.sequence, len(reply), len(p.msg))
	}
	return p.times.RecordValue(int64(min(elapsed, longestRoundTrip)))
}

// latencyReport is in microseconds.
type latencyReport struct {
	Min  float64 `json:"min"`
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

// latency is nil before the first reply.
func (p *pinger) latency() *latencyReport {
	if p.times.TotalCount() == 0 {
		return nil
	}
	const perMicrosecond = float64(time.Microsecond)
	at := func(percentile float64) float64 { return float64(p.times.ValueAtQuantile(percentile)) / perMicrosecond }
	return &latencyReport{
		Min: float64(p.times.Min()) / perMicrosecond, Mean: float64(int64(p.times.Mean())) / perMicrosecond,
		P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: float64(p.times.Max()) / perMicrosecond,
	}
}

var latencyHeadings = []string{"MIN", "P50", "P90", "P99", "P99.9", "MAX"}

func (r *latencyReport) cells() []string {
	return mapAll([]float64{r.Min, r.P50, r.P90, r.P99, r.P999, r.Max}, func(value float64) string { return fmt.Sprintf("%.1f", value) })
}
