package rpcrdma

import (
	"errors"
	"fmt"
)

// The call and reply headers of ONC RPC: RFC 5531, section 9.

const (
	rpcVersion = 2

	typeCall, typeReply        = 0, 1
	replyAccepted, replyDenied = 0, 1
	// Code follows the numbering of accept_stat, and then of reject_stat.
	acceptSuccess = 0

	maxAuthSize = 400
	// successSize is the header of a reply with results, but for its verifier's body.
	successSize = 6 * wordSize
)

// Credential says who makes a call. The zero value is AUTH_NONE.
type Credential struct {
	// Flavor is the auth_flavor of RFC 5531, such as 1 for AUTH_SYS.
	Flavor uint32
	// Body has at most 400 bytes.
	Body []byte
}

func (r *reader) credential() Credential {
	flavor, length := r.word(), r.word()
	if length > maxAuthSize {
		r.fail(fmt.Errorf("a credential or verifier has %d bytes, over the limit of %d", length, maxAuthSize))
		return Credential{}
	}
	padded := int(length) + padding(int(length))
	if padded > len(r.rest) {
		r.fail(errTruncated)
		return Credential{}
	}
	body := r.rest[:length:length]
	r.rest = r.rest[padded:]
	return Credential{Flavor: flavor, Body: body}
}

func appendCallHeader(b []byte, xid uint32, call *Call) []byte {
	b = appendWords(b, xid, typeCall, rpcVersion, call.Program, call.Version, call.Procedure)
	b = appendWords(b, call.Credential.Flavor, uint32(len(call.Credential.Body)))
	return appendWords(appendPadded(b, call.Credential.Body), 0, 0)
}

// parseCall fills in req from the RPC message that came under the header with that xid.
func parseCall(message []byte, xid uint32, req *Request) error {
	r := reader{rest: message}
	if r.word() != xid || r.word() != typeCall || r.err != nil {
		return fmt.Errorf("%w: the header is not followed by a call with its XID", CodeBadChunk)
	}
	if r.word() != rpcVersion && r.err == nil {
		return &Error{Code: CodeRPCMismatch, Low: rpcVersion, High: rpcVersion}
	}
	req.Program, req.Version, req.Procedure = r.word(), r.word(), r.word()
	req.Credential = r.credential()
	r.credential() // the verifier
	if r.err != nil {
		return fmt.Errorf("%w: %w", CodeGarbageArgs, r.err)
	}
	req.Args = r.rest[:len(r.rest):len(r.rest)]
	return nil
}

// appendReplyHeader reports success if refusal is nil.
func appendReplyHeader(b []byte, xid uint32, refusal *Error) []byte {
	b = appendWords(b, xid, typeReply)
	switch {
	case refusal == nil:
		return appendWords(b, replyAccepted, 0, 0, acceptSuccess)
	case refusal.Code < CodeRPCMismatch:
		b = appendWords(b, replyAccepted, 0, 0, uint32(refusal.Code))
	default:
		b = appendWords(b, replyDenied, uint32(refusal.Code-CodeRPCMismatch))
	}
	switch {
	case refusal.Code.hasRange():
		return appendWords(b, refusal.Low, refusal.High)
	case refusal.Code == CodeAuthError:
		return appendWords(b, refusal.AuthStatus)
	default:
		return b
	}
}

// parseReply returns the results, or an *Error, or what makes the message malformed.
func parseReply(message []byte, xid uint32) ([]byte, error) {
	r := reader{rest: message}
	if r.word() != xid || r.word() != typeReply {
		return nil, errors.New("the header is not followed by a reply with its XID")
	}
	refusal := &Error{Code: r.replyCode()}
	switch {
	case refusal.Code.hasRange():
		refusal.Low, refusal.High = r.word(), r.word()
	case refusal.Code == CodeAuthError:
		refusal.AuthStatus = r.word()
	}
	if r.err != nil || refusal.Code == acceptSuccess {
		return r.rest, r.err
	}
	return nil, refusal
}

func (r *reader) replyCode() Code {
	switch r.word() {
	case replyAccepted:
		r.credential() // the verifier
		if status := r.word(); status <= uint32(CodeSystemError) {
			return Code(status)
		}
	case replyDenied:
		if status := r.word(); status <= uint32(CodeAuthError-CodeRPCMismatch) {
			return CodeRPCMismatch + Code(status)
		}
	}
	r.fail(errors.New("the reply's status is unknown"))
	return CodeSystemError
}
