package client_test

import (
	"errors"
	"testing"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/client/lapsetest"
)

func TestClientKeepsToTheClusterOfMostAddresses(t *testing.T) {
	t.Parallel()
	ours, stray := lapsetest.New(t), lapsetest.New(t)
	if _, err := client.Dial(t.Context(), []string{ours.Address(), stray.Address()}); !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("dialling two clusters gave %v", err)
	}
	db, err := client.Dial(t.Context(), []string{stray.Address(), ours.Address(), ours.Address()}, client.Timeout(client.DefaultTimeout/10))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	if _, err := db.Collection("locks").Put(t.Context(), "job", "ada", client.IfAbsent()); err != nil {
		t.Fatal(err)
	}
	if err := ours.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Collection("locks").Put(t.Context(), "job", "bob", client.IfAbsent()); err == nil {
		t.Fatal("the stray member has granted the lock a second time")
	}
	if all, err := stray.DB.Collections(t.Context()); err != nil || len(all) > 0 {
		t.Fatalf("the stray member holds %v, %v", all, err)
	}
}
