package main

import (
	"flag"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

// markerPrefix starts the namespace of the ReplicaSet that a replay server's last update is for.
const markerPrefix = "99"

// ownsProbe runs a controller for ReplicaSets that owns Pods, and whose reconcile only reads its
// ReplicaSet. It keeps managedFields, as client-go does by default, since that takes less CPU.
func ownsProbe(args []string) figures {
	flags := flag.NewFlagSet("owns", flag.ExitOnError)
	updates := flags.Int64("updates", 0, "then ask a replay server for this many updates")
	check(flags.Parse(args))

	config := loadConfig()
	sets := typedInformer(restClient(config, appsv1.SchemeGroupVersion), "replicasets", "", &appsv1.ReplicaSet{})
	pods := informerFor(config, "pods")
	var reconciles, marked atomic.Int64

	out, elapsed, loop := figures{}, stopwatch(), newController()
	loop.watch(sets, versionChanged, loop.enqueue)
	loop.watch(pods, versionChanged, loop.enqueueOwner("ReplicaSet"))
	loop.start(sets.GetStore().GetByKey, func(object any) error {
		reconciles.Add(1)
		if strings.HasPrefix(object.(*appsv1.ReplicaSet).Namespace, markerPrefix) {
			marked.Add(1)
		}
		return nil
	})
	out["wall"], out["cpu"] = elapsed()
	await(func() bool { return loop.queue.Len() == 0 })
	time.Sleep(settle)
	out["objects"], out["steady"] = float64(len(pods.GetStore().ListKeys())), steadyMemory()

	if *updates > 0 {
		marked.Store(0)
		out["update_rate"], out["update_cpu"] = timeUpdates(config, *updates, func(pass int64) bool {
			if pass == 1 {
				reconciles.Store(0)
			}
			return marked.Load() >= pass
		})
		out["update_reconciles"] = float64(reconciles.Load()) / float64(*updates)
		out["update_peak"] = memory("VmHWM")
	}
	return out
}
