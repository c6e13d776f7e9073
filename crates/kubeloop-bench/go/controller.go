package main

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const workers = 16

// controller is the loop of Kubernetes' sample-controller.
type controller struct {
	queue  workqueue.TypedRateLimitingInterface[cache.ObjectName]
	synced []cache.DoneChecker
}

func newController() *controller {
	limiter := workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]()
	return &controller{queue: workqueue.NewTypedRateLimitingQueue(limiter)}
}

// watch starts an informer. It calls changed for each event, and for an update only if that matters.
func (c *controller) watch(informer cache.SharedIndexInformer, matters func(old, new metav1.Object) bool, changed func(metav1.Object)) {
	handle := func(object any) {
		if last, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = last.Obj
		}
		changed(object.(metav1.Object))
	}
	update := func(old, new any) {
		if matters(old.(metav1.Object), new.(metav1.Object)) {
			handle(new)
		}
	}
	handler := cache.ResourceEventHandlerFuncs{AddFunc: handle, UpdateFunc: update, DeleteFunc: handle}
	c.synced = append(c.synced, must(informer.AddEventHandler(handler)).HasSyncedChecker())
	go informer.RunWithContext(context.Background())
}

func versionChanged(old, new metav1.Object) bool {
	return old.GetResourceVersion() != new.GetResourceVersion()
}

func (c *controller) enqueue(object metav1.Object) {
	c.queue.Add(cache.MetaObjectToName(object))
}

func (c *controller) enqueueOwner(kind string) func(metav1.Object) {
	return func(object metav1.Object) {
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind == kind {
			c.queue.Add(cache.NewObjectName(object.GetNamespace(), owner.Name))
		}
	}
}

// start waits until every first list has been queued, and starts the workers.
func (c *controller) start(get func(key string) (any, bool, error), reconcile func(any) error) {
	for _, synced := range c.synced {
		<-synced.Done()
	}
	for n := 0; n < workers; n++ {
		go func() {
			for {
				key, _ := c.queue.Get()
				if object, exists, _ := get(key.String()); exists && reconcile(object) != nil {
					c.queue.AddRateLimited(key)
				} else {
					c.queue.Forget(key)
				}
				c.queue.Done(key)
			}
		}()
	}
}
