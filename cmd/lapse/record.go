package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
)

func putCommand() *cobra.Command {
	s := newSession("put COLL KEY VALUE", "Create or replace a record",
		`  lapse put sessions ada '{"user": "ada"}' --ttl 30m
  lapse put locks report worker-1 --ttl 10s --if-absent`)
	s.deadlineFlags()
	s.toggle("keep-ttl", "leave the deadline of a live record as it is", client.KeepTTL())
	s.parentFlag()
	s.toggle("if-absent", "only if there is no such record", client.IfAbsent())
	s.conditionFlags()
	return s.writesValue(func(ctx context.Context, args []string, value any) (client.Record, error) {
		return s.db.Collection(args[0]).Put(ctx, args[1], value, s.options()...)
	})
}

func addCommand() *cobra.Command {
	s := newSession("add COLL VALUE", "Create a record under a generated, time-ordered key",
		`  lapse add messages '{"text": "hello"}' --prefix room-7/ --ttl 7d`)
	optionFlag(s, "prefix", "start the key with this", text("P"), client.Prefix)
	s.deadlineFlags()
	s.parentFlag()
	return s.writesValue(func(ctx context.Context, args []string, value any) (client.Record, error) {
		return s.db.Collection(args[0]).Add(ctx, value, s.options()...)
	})
}

func (s *session) rawFlag() *bool {
	s.exclusive = append(s.exclusive, []string{"raw", "json"})
	return s.Flags().Bool("raw", false, "print only the body")
}

func getCommand() *cobra.Command {
	s := newSession("get COLL KEY", "Read a record", "  lapse get sessions ada\n  lapse get sessions ada --touch --ttl 30m")
	raw := s.rawFlag()
	s.staleFlag()
	touch := s.toggle("touch", "touch the record too, atomically", client.Touch())
	optionFlag(s, "ttl", "with --touch, expire this long from now", durationValue, client.TTL)
	renew := s.toggle("renew", "with --touch, expire after the TTL that the record was last given", client.Renew())
	s.exclusive = append(s.exclusive, []string{"stale", "touch"}, []string{"ttl", "renew"})
	s.PreRunE = func(*cobra.Command, []string) error {
		if s.Flags().Changed("ttl") && !*touch {
			return errors.New("--ttl needs --touch")
		}
		if *renew && !*touch {
			return errors.New("--renew needs --touch")
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		record, err := s.db.Collection(args[0]).Get(ctx, args[1], nil, s.options()...)
		if err == nil && *raw {
			s.body(record)
		} else if err == nil {
			s.record(args[0], record)
		}
		return err
	})
}

func patchCommand() *cobra.Command {
	s := newSession("patch COLL KEY JSON", "Merge into a document by RFC 7386, and keep its deadline",
		`  lapse patch exports 42 '{"status": "done", "worker": null}' --if '{"status": "pending"}'`)
	s.conditionFlags()
	return s.withAction(func(ctx context.Context, args []string) error {
		patch, err := s.inputBytes(ctx, args[2])
		if err == nil {
			err = s.dial(ctx)
		}
		if err != nil {
			return err
		}
		record, err := s.db.Collection(args[0]).Patch(ctx, args[1], decodeText(patch), s.options()...)
		return s.written(args[0], record, err)
	})
}

func incrCommand() *cobra.Command {
	s := newSession("incr COLL KEY FIELD", "Add to a number in a document; a deadline applies only if this creates it",
		"  lapse incr limits 203.0.113.9 requests --max 100 --ttl 1m")
	by := int64(1)
	s.Flags().Var(intValue(&by), "by", "add this, which may be negative")
	optionFlag(s, "max", "fail rather than go above this", intValue, client.Max)
	s.deadlineFlags()
	s.toggle("if-absent", "only if there is no such record", client.IfAbsent())
	s.conditionFlags()
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		_, record, err := s.db.Collection(args[0]).Increment(ctx, args[1], args[2], by, s.options()...)
		if errors.Is(err, client.ErrDecode) {
			err = nil // The increment was applied. Its sum does not fit an int64, but the printed record shows it.
		}
		return s.written(args[0], record, err)
	})
}

func takeCommand() *cobra.Command {
	s := newSession("take COLL KEY", "Read and delete a record, atomically", `  lapse take codes ada --if '{"digits": "481516"}'`)
	raw := s.rawFlag()
	s.conditionFlags()
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		record, err := s.db.Collection(args[0]).Take(ctx, args[1], nil, s.options()...)
		if err == nil && *raw {
			s.body(record)
		} else if err == nil {
			s.removed(args[0], record)
		}
		return err
	})
}
