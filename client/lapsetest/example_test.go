package lapsetest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/client/lapsetest"
)

// A 30-day TTL, to the millisecond. In a test, use lapsetest.New(t).
func Example() {
	node, err := lapsetest.Start()
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = node.Close() }()

	const month = 30 * 24 * time.Hour
	ctx, trials := context.Background(), node.DB.Collection("trials")
	if _, err := trials.Put(ctx, "ada", "pro", client.TTL(month)); err != nil {
		log.Panic(err)
	}
	node.Advance(month - time.Millisecond)
	fmt.Println(trials.Count(ctx))
	node.Advance(time.Millisecond)
	fmt.Println(trials.Count(ctx))
	// Output:
	// 1 <nil>
	// 0 <nil>
}
