package workload

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
)

// Each batch takes an amount from one account, increments a counter in batchCollection, and adds the amount to another
// account. Before that last step it has to take a lease with a short TTL, which often fails.
const accountCollection, batchCollection, accounts = "accounts", "batches", 5

// batches is the workload of atomic batches.
type batches struct {
	clients *Clients

	mu sync.Mutex
	// totals has a read for each scan of all the accounts, whose value is their sum.
	totals []history.Op
}

// transfer records each batch as an increment of its counter.
func (b *batches) transfer(ctx context.Context, worker int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 20, 100)) {
		via, amount, from := b.clients.route(worker+rng.IntN(2)*2), 1+rng.Int64N(100), rng.IntN(accounts)
		op := history.Op{Request: history.Request{Kind: history.Increment, Collection: batchCollection, Key: counterKey()}, Via: via.Name}
		batch := via.DB.Batch().
			Increment(accountCollection, strconv.Itoa(from), "value", -amount).
			Increment(batchCollection, op.Key, "value", 1).
			Put(batchCollection, "lease", body{}, client.IfAbsent(), client.TTL(randomMillis(rng, 10, 80))).
			Increment(accountCollection, strconv.Itoa((from+1+rng.IntN(accounts-1))%accounts), "value", amount)
		b.clients.record(op, longTimeout, func(ctx context.Context) (client.Record, error) {
			records, err := batch.Commit(ctx)
			if err != nil {
				return client.Record{}, err
			}
			return records[1], nil
		})
	}
}

// audit adds the accounts up. They fit in one page of a scan, which is one read.
func (b *batches) audit(ctx context.Context, _ int, rng *rand.Rand) {
	for wait.For(ctx, randomMillis(rng, 20, 100)) {
		via, total := b.clients.route(rng.Int()), int64(0)
		scan := history.Op{Request: history.Request{Kind: history.Scan, Collection: accountCollection}, Via: via.Name}
		scan = b.clients.record(scan, shortTimeout, func(ctx context.Context) (client.Record, error) {
			for account, err := range via.DB.Collection(accountCollection).Scan(ctx) {
				var balance body
				if err == nil {
					err = account.Decode(&balance)
				}
				if total += balance.Value; err != nil {
					return client.Record{}, err
				}
			}
			return client.Record{}, nil
		})
		if scan.Answer.Value = total; scan.Outcome == history.OK {
			b.mu.Lock()
			b.totals = append(b.totals, scan)
			b.mu.Unlock()
		}
	}
}

// check demands that the accounts always add up to 0, and that the counter counts each batch that applied once, and
// none that was refused.
func (b *batches) check(ops []history.Op) history.Verdict {
	v, refused := checkSums("batches", ops, batchCollection), 0
	for i, scan := range b.totals {
		if scan.Answer.Value != 0 {
			history.Fail(&v, b.totals[max(i-1, 0):i+1], "the accounts add up to %d, so a batch has applied in part", scan.Answer.Value)
		}
	}
	for _, op := range ops {
		if op.Collection == batchCollection && op.Outcome == history.Refused {
			refused++
		}
	}
	return v.Conclude(min(refused, len(b.totals)) >= minEvidence, "%s; %d batches refused half way; %d sums of the accounts", v.Evidence, refused, len(b.totals))
}
