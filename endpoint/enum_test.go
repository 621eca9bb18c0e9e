package endpoint_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

// declared counts the constants of each enum in the source, so that a new one cannot go unnamed.
func declared(t *testing.T) map[string]int {
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	counts := map[string]int{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		for _, decl := range file.Decls {
			if group, ok := decl.(*ast.GenDecl); ok && group.Tok == token.CONST {
				if kind, ok := group.Specs[0].(*ast.ValueSpec).Type.(*ast.Ident); ok {
					counts[kind.Name] += len(group.Specs)
				}
			}
		}
	}
	return counts
}

func checkNames[E interface {
	~uint8
	fmt.Stringer
}](t *testing.T, counts map[string]int, kind string, last E, lastName string) {
	count := counts[kind]
	require.Positive(t, count, kind)
	seen := map[string]bool{}
	for value := range E(count) {
		name := value.String()
		assert.Regexp(t, `^[A-Za-z][^(]*$`, name, "%s %d", kind, uint8(value))
		assert.False(t, seen[name], "two of %s are named %q", kind, name)
		seen[name] = true
	}
	assert.Equal(t, lastName, last.String())
	assert.Equal(t, fmt.Sprintf("%s(%d)", kind, count), E(count).String())
}

func TestEveryEnumValueHasItsOwnName(t *testing.T) {
	counts := declared(t)
	checkNames(t, counts, "Cause", endpoint.CauseAddressUnavailable, "address unavailable")
	checkNames(t, counts, "Origin", endpoint.OriginRemote, "remote")
	checkNames(t, counts, "State", endpoint.StateEnded, "ended")
	checkNames(t, counts, "EventKind", endpoint.EventSubnetChanged, "subnet changed")
	checkNames(t, counts, "OpKind", endpoint.OpRecv, "recv")
	checkNames(t, counts, "Status", endpoint.StatusDeviceFailed, "device failed")
	checkNames(t, counts, "GIDType", endpoint.GIDRoCEv2, "RoCE v2")
}

func TestStrings(t *testing.T) {
	for want, value := range map[string]fmt.Stringer{
		"source":                  endpoint.AccessSource,
		"recv|remote-read|window": endpoint.AccessRecv | endpoint.AccessRemoteRead | endpoint.AccessWindow,
		"none":                    endpoint.Flags(0),
		"fence|written":           endpoint.FlagFence | endpoint.FlagWritten,
		"immediate|0x8000":        endpoint.FlagImmediate | 0x8000,
		"soft-iwarp":              endpoint.SoftIWARP,
		"errno 111 ECONNREFUSED":  endpoint.Native{Space: "errno", Code: 111, Name: "ECONNREFUSED"},
		"ibv_wc_status 99":        endpoint.Native{Space: "ibv_wc_status", Code: 99},
	} {
		assert.Equal(t, want, value.String())
	}
	assert.Equal(t, "none", endpoint.Native{}.String())
}
