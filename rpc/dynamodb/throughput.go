package dynamodb

import "cmp"

const onDemand = "PAY_PER_REQUEST"

// throughput is the capacity settings of a table or a global index. They are stored and reported, but do not
// throttle requests.
type throughput struct {
	ProvisionedThroughput *provisioned
	OnDemandThroughput    *onDemandMaximum
	WarmThroughput        *warm
}

type provisioned struct{ ReadCapacityUnits, WriteCapacityUnits int64 }

// In onDemandMaximum and warm, 0 stands for a value that was not given. A maximum of -1 means that there is none.
type (
	onDemandMaximum struct{ MaxReadRequestUnits, MaxWriteRequestUnits int64 }
	warm            struct{ ReadUnitsPerSecond, WriteUnitsPerSecond int64 }
)

// checkProvisioned refuses provisioned capacity that does not go with the billing mode. owner names the table or
// the index.
func (t throughput) checkProvisioned(owner, billingMode string) error {
	switch p := t.ProvisionedThroughput; {
	case billingMode == onDemand && p != nil && *p != provisioned{}:
		return invalidParameter("ProvisionedThroughput cannot be specified for %s when BillingMode is %s", owner, onDemand)
	case billingMode != onDemand && (p == nil || p.ReadCapacityUnits < 1 || p.WriteCapacityUnits < 1):
		return invalidParameter("ReadCapacityUnits and WriteCapacityUnits must both be specified for %s unless BillingMode is %s", owner, onDemand)
	}
	return nil
}

// checkRequested refuses invalid on-demand or warm settings in a request. It is not for stored settings, which an
// earlier release may have accepted.
func (t throughput) checkRequested(billingMode string) error {
	if m := t.OnDemandThroughput; m != nil {
		if *m == (onDemandMaximum{}) || min(m.MaxReadRequestUnits, m.MaxWriteRequestUnits) < -1 {
			return invalidParameter("OnDemandThroughput needs MaxReadRequestUnits or MaxWriteRequestUnits, each at least 1, or -1 for no maximum")
		}
		if billingMode != onDemand && max(m.MaxReadRequestUnits, m.MaxWriteRequestUnits) > 0 {
			return invalidParameter("OnDemandThroughput cannot be specified unless BillingMode is %s", onDemand)
		}
	}
	if w := t.WarmThroughput; w != nil && (*w == warm{} || min(w.ReadUnitsPerSecond, w.WriteUnitsPerSecond) < 0) {
		return invalidParameter("WarmThroughput needs ReadUnitsPerSecond or WriteUnitsPerSecond, each at least 1")
	}
	return nil
}

// update applies the settings that a request gives in next, and leaves the others as they are.
func (t *throughput) update(next throughput, billingMode string) error {
	t.ProvisionedThroughput = cmp.Or(next.ProvisionedThroughput, t.ProvisionedThroughput)
	if m := next.OnDemandThroughput; m != nil {
		old := cmp.Or(t.OnDemandThroughput, m)
		t.OnDemandThroughput = &onDemandMaximum{cmp.Or(m.MaxReadRequestUnits, old.MaxReadRequestUnits), cmp.Or(m.MaxWriteRequestUnits, old.MaxWriteRequestUnits)}
	}
	if w := next.WarmThroughput; w != nil {
		old := cmp.Or(t.WarmThroughput, w)
		t.WarmThroughput = &warm{cmp.Or(w.ReadUnitsPerSecond, old.ReadUnitsPerSecond), cmp.Or(w.WriteUnitsPerSecond, old.WriteUnitsPerSecond)}
		if t.WarmThroughput.ReadUnitsPerSecond < old.ReadUnitsPerSecond || t.WarmThroughput.WriteUnitsPerSecond < old.WriteUnitsPerSecond {
			return invalidParameter("WarmThroughput cannot be decreased")
		}
	}
	return next.checkRequested(billingMode)
}

// repeats reports whether a request gives the provisioned capacity that is already set, and no other capacity.
func (t throughput) repeats(current throughput) bool {
	p := t.ProvisionedThroughput
	return p != nil && *p != provisioned{} && current.ProvisionedThroughput != nil && *p == *current.ProvisionedThroughput &&
		t.OnDemandThroughput == nil && t.WarmThroughput == nil
}

type throughputDescription struct {
	ProvisionedThroughput map[string]int64
	OnDemandThroughput    *onDemandMaximum
	WarmThroughput        struct {
		warm
		Status string
	}
}

func (t throughput) describe(billingMode string) (d throughputDescription) {
	p := cmp.Or(t.ProvisionedThroughput, &provisioned{})
	d.ProvisionedThroughput = map[string]int64{"ReadCapacityUnits": p.ReadCapacityUnits, "WriteCapacityUnits": p.WriteCapacityUnits, "NumberOfDecreasesToday": 0}
	if billingMode == onDemand {
		d.OnDemandThroughput = t.OnDemandThroughput
	}
	// Terraform waits for this status, even if no warm throughput was set.
	d.WarmThroughput.warm, d.WarmThroughput.Status = *cmp.Or(t.WarmThroughput, &warm{}), active
	return d
}
