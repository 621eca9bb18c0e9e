// Nfs is an NFS version 3 server and client on package rpcrdma. Linux can mount
// the server, and the client works with the server of Linux.
//
//	nfs serve [-listen ADDR] [-mount-port N] [-writable] DIR
//	nfs ls  [-port N] [-mount-port N] [-v] HOST:PATH
//	nfs get [-port N] [-mount-port N] [-v] HOST:PATH FILE
//	nfs put [-port N] [-mount-port N] [-v] FILE HOST:PATH
//
// NFS version 3 does not authenticate: whoever can reach the server has the
// rights of the user who runs it, within DIR.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

const (
	nfsPort   = 20049 // RFC 8267
	mountPort = 20048
)

const usage = `usage:
  nfs serve [-listen ADDR] [-mount-port N] [-writable] DIR
  nfs ls  [-port N] [-mount-port N] [-v] HOST:PATH
  nfs get [-port N] [-mount-port N] [-v] HOST:PATH FILE
  nfs put [-port N] [-mount-port N] [-v] FILE HOST:PATH`

var errUsage = errors.New(usage)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	switch {
	case errors.Is(err, errUsage):
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	case err != nil && !errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(os.Stderr, "nfs:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 {
		return errUsage
	}
	cmd := command{FlagSet: flag.NewFlagSet("nfs "+args[0], flag.ContinueOnError), args: args[1:], stdout: stdout, stderr: stderr}
	switch args[0] {
	case "serve":
		return serve(ctx, cmd)
	case "ls":
		return list(ctx, cmd)
	case "get":
		return get(ctx, cmd)
	case "put":
		return put(ctx, cmd)
	case "help", "-h", "-help", "--help":
		fmt.Fprintln(stdout, usage)
		return nil
	default:
		return fmt.Errorf("unknown command %q\n%w", args[0], errUsage)
	}
}

// command is one invocation of a subcommand.
type command struct {
	*flag.FlagSet
	args           []string
	stdout, stderr io.Writer
}

// parse reads the flags, which that many operands must follow.
func (c command) parse(operands int) error {
	c.SetOutput(io.Discard)
	switch err := c.Parse(c.args); {
	case errors.Is(err, flag.ErrHelp):
		c.SetOutput(c.stdout)
		fmt.Fprintf(c.stdout, "%s\n\nflags of %s:\n", usage, c.Name())
		c.PrintDefaults()
		return err
	case err != nil:
		return fmt.Errorf("%w\n%w", err, errUsage)
	case c.NArg() != operands:
		return fmt.Errorf("%s got %d operands after its flags, but takes %d\n%w", c.Name(), c.NArg(), operands, errUsage)
	default:
		return nil
	}
}
