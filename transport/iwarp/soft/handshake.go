package soft

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/wire"
)

const latestRevision = 2

// longAgo is a deadline that interrupts at once.
var longAgo = time.Unix(1, 0)

// opener is a target or a request. It ends with either handshake or Close.
type opener interface {
	Route() endpoint.Route
	handshake(ctx context.Context, params endpoint.Params) (*agreement, error)
	Close() error
}

// agreement is the outcome of a handshake.
type agreement struct {
	stream  net.Conn
	passive bool
	in, out wire.Framing
	terms   endpoint.Terms
	// rtr is the one form of the ready-to-receive message, or zero if there is none.
	rtr wire.RTR
	// inboundLimit is how many of the peer's Reads may wait here.
	inboundLimit int
}

func newAgreement(stream net.Conn, ours, theirs *wire.Hello, terms endpoint.Terms) *agreement {
	crc := ours.CRC || theirs.CRC
	return &agreement{
		stream: stream, terms: terms, inboundLimit: terms.InboundReads,
		in:  wire.Framing{CRC: crc, Markers: ours.Markers},
		out: wire.Framing{CRC: crc, Markers: theirs.Markers},
	}
}

func newRequestHello(cfg *Config, params endpoint.Params, revision1 bool) *wire.Hello {
	h := &wire.Hello{Revision: 1, CRC: !cfg.NoCRC, Markers: cfg.Markers, PrivateData: params.PrivateData}
	if !revision1 {
		h.Revision, h.Enhanced, h.PeerToPeer = latestRevision, true, true
		h.IRD, h.ORD = uint16(params.InboundReads), uint16(params.OutboundReads)
		h.RTR = wire.RTRSend | wire.RTRWrite
		if params.OutboundReads > 0 {
			h.RTR |= wire.RTRRead
		}
	}
	return h
}

func newReplyHello(cfg *Config, request *wire.Hello, terms endpoint.Terms, privateData []byte) *wire.Hello {
	h := &wire.Hello{
		Revision: min(max(request.Revision, 1), latestRevision),
		CRC:      !cfg.NoCRC || request.CRC, // siw goes by the reply alone.
		Markers:  cfg.Markers,
		Enhanced: request.Enhanced, PeerToPeer: request.PeerToPeer,
		IRD: uint16(terms.InboundReads), ORD: uint16(terms.OutboundReads),
		PrivateData: privateData,
	}
	// RFC 6581 section 9.1: a depth that the peer left open is left open in return.
	if request.ORD == wire.DepthUnspecified {
		h.IRD = wire.DepthUnspecified
	}
	if request.IRD == wire.DepthUnspecified {
		h.ORD = wire.DepthUnspecified
	}
	if h.PeerToPeer {
		if h.RTR = preferredRTR(request.RTR); h.RTR == 0 {
			h.RTR = wire.RTRWrite // The peer decides whether it can do that.
		}
	}
	return h
}

// preferredRTR picks Send, else Write, else Read.
func preferredRTR(offered wire.RTR) wire.RTR { return offered & -offered }

// lowerTerms lowers the local Read credits to what the peer offers, if it says.
func lowerTerms(peer *wire.Hello, inbound, outbound int) endpoint.Terms {
	if peer.Enhanced {
		inbound, outbound = min(inbound, int(peer.ORD)), min(outbound, int(peer.IRD))
	}
	return endpoint.Terms{PrivateData: peer.PrivateData, InboundReads: inbound, OutboundReads: outbound}
}

// acceptReply concludes the connecting side's handshake, or tells the peer why it cannot.
func acceptReply(stream net.Conn, request, reply *wire.Hello, params endpoint.Params) (*agreement, error) {
	if reply.Reject {
		return nil, &endpoint.Error{Cause: endpoint.CauseRejected, Origin: endpoint.OriginRemote, PrivateData: reply.PrivateData}
	}
	if reply.Revision < 1 || reply.Revision > request.Revision {
		return nil, incompatible("the peer answered with MPA revision %d", reply.Revision)
	}
	a := newAgreement(stream, request, reply, lowerTerms(reply, params.InboundReads, params.OutboundReads))
	var refusal wire.Terminate
	if reply.PeerToPeer {
		if a.rtr = preferredRTR(reply.RTR & request.RTR); a.rtr == 0 {
			refusal.Fault = wire.NoMatchingRTR
		}
	}
	if reply.Enhanced && reply.ORD != wire.DepthUnspecified {
		if a.inboundLimit = int(reply.ORD); a.inboundLimit > maxReads {
			refusal.Fault = wire.IRDTooSmall
		}
	}
	if refusal.Fault != wire.NoFault {
		_, _ = stream.Write(refusal.AppendFrame(nil, &a.out))
		cause := terminated(&refusal, endpoint.OriginLocal)
		return nil, &cause
	}
	return a, nil
}

// bounded runs a step of the handshake so that it ends with ctx, and leaves no deadline on stream.
func bounded(ctx context.Context, stream net.Conn, step func() error) error {
	_ = stream.SetDeadline(time.Time{}) // A stream that is broken fails the step.
	stop := context.AfterFunc(ctx, func() {
		if stream.SetDeadline(longAgo) != nil {
			_ = stream.Close()
		}
	})
	err := step()
	switch {
	case !stop():
		return ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errHungUp
	default:
		return err
	}
}
