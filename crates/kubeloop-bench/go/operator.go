package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	finalizer     = "example.com/cleanup"
	secretVersion = "example.com/secret-version"
)

// operator does the work of the webapp example.
type operator struct {
	appClient, deploymentClient, eventClient *rest.RESTClient
	apps, deployments                        cache.MutationCache
	secrets                                  cache.Store
}

// counting is a transport that counts requests.
type counting struct {
	next  http.RoundTripper
	count *atomic.Int64
}

func (c counting) RoundTrip(request *http.Request) (*http.Response, error) {
	c.count.Add(1)
	return c.next.RoundTrip(request)
}

// operatorProbe runs until its input ends, and prints what it has used for each line.
func operatorProbe(args []string) figures {
	flags := flag.NewFlagSet("operator", flag.ExitOnError)
	namespace := flags.String("namespace", "", "where the WebApps are")
	check(flags.Parse(args))

	var reconciles, requests atomic.Int64
	config := loadConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counting{next, &requests} })
	go runOperator(config, *namespace, &reconciles)

	used := func() figures {
		return figures{
			"reconciles": float64(reconciles.Load()), "requests": float64(requests.Load()),
			"cpu": cpu(), "peak": memory("VmHWM"),
		}
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		check(json.NewEncoder(os.Stdout).Encode(used()))
	}
	return used()
}

func runOperator(config *rest.Config, namespace string, reconciles *atomic.Int64) {
	o := operator{
		appClient:        restClient(config, webAppVersion),
		deploymentClient: restClient(config, appsv1.SchemeGroupVersion),
		eventClient:      restClient(config, eventsv1.SchemeGroupVersion),
	}
	apps := typedInformer(o.appClient, "webapps", namespace, &WebApp{})
	deployments := typedInformer(o.deploymentClient, "deployments", namespace, &appsv1.Deployment{})
	secrets := metadataInformer(config, "secrets", namespace)
	o.apps, o.deployments, o.secrets = withOwnWrites(apps), withOwnWrites(deployments), secrets.GetStore()
	for _, informer := range []cache.SharedIndexInformer{apps, deployments, secrets} {
		check(informer.SetTransform(stripManagedFields))
	}
	check(apps.AddIndexers(cache.Indexers{"secret": func(app any) ([]string, error) {
		return []string{secretKey(app.(*WebApp))}, nil
	}}))

	loop := newController()
	generationChanged := func(old, new metav1.Object) bool { return old.GetGeneration() != new.GetGeneration() }
	loop.watch(apps, generationChanged, loop.enqueue)
	loop.watch(deployments, versionChanged, loop.enqueueOwner("WebApp"))
	loop.watch(secrets, versionChanged, func(secret metav1.Object) {
		for _, app := range must(apps.GetIndexer().ByIndex("secret", cache.MetaObjectToName(secret).String())) {
			loop.enqueue(app.(*WebApp))
		}
	})
	loop.start(o.apps.GetByKey, func(app any) error {
		reconciles.Add(1)
		return o.reconcile(context.Background(), app.(*WebApp).DeepCopyObject().(*WebApp))
	})
}

// withOwnWrites shows a write before the watch does, so that no request is wasted on a stale object.
func withOwnWrites(informer cache.SharedIndexInformer) cache.MutationCache {
	return cache.NewIntegerResourceVersionMutationCache(klog.Background(), informer.GetStore(), nil, time.Minute, true)
}

// write sends a request, and returns the object that the server has stored.
func write[T runtime.Object](ctx context.Context, request *rest.Request, written cache.MutationCache, answer T) (T, error) {
	err := request.Do(ctx).Into(answer)
	if err == nil {
		written.Mutation(answer)
	}
	return answer, err
}

func secretKey(app *WebApp) string {
	return app.Namespace + "/" + app.Spec.SecretName
}

func (o *operator) reconcile(ctx context.Context, app *WebApp) error {
	// The benchmark deletes nothing.
	if app.DeletionTimestamp != nil {
		return nil
	}
	update := func(subresources ...string) (*WebApp, error) {
		request := o.appClient.Put().Namespace(app.Namespace).Resource("webapps").Name(app.Name)
		return write(ctx, request.SubResource(subresources...).Body(app), o.apps, &WebApp{})
	}
	if !slices.Contains(app.Finalizers, finalizer) {
		app.Finalizers = append(app.Finalizers, finalizer)
		stored, err := update()
		if err != nil {
			return err
		}
		app = stored.DeepCopyObject().(*WebApp)
	}

	version := ""
	reconciled := metav1.Condition{
		Type: "Reconciled", Status: metav1.ConditionTrue, Reason: "DeploymentUpToDate", ObservedGeneration: app.Generation,
	}
	if secret, exists, _ := o.secrets.GetByKey(secretKey(app)); exists {
		version = secret.(metav1.Object).GetResourceVersion()
	} else if app.Spec.SecretName != "" {
		reconciled.Status, reconciled.Reason = metav1.ConditionFalse, "SecretMissing"
	}
	if err := o.keepDeployment(ctx, app, version); err != nil {
		return err
	}

	if meta.SetStatusCondition(&app.Status.Conditions, reconciled) || app.Status.ObservedGeneration != app.Generation {
		app.Status.ObservedGeneration = app.Generation
		_, err := update("status")
		return err
	}
	return nil
}

func (o *operator) keepDeployment(ctx context.Context, app *WebApp, version string) error {
	cached, exists, _ := o.deployments.GetByKey(cache.MetaObjectToName(app).String())
	if !exists {
		deployment := newDeployment(app)
		setSpec(deployment, app, version)
		request := o.deploymentClient.Post().Namespace(app.Namespace).Resource("deployments")
		if _, err := write(ctx, request.Body(deployment), o.deployments, &appsv1.Deployment{}); err != nil {
			return err
		}
		return o.recordCreation(ctx, app)
	}
	old := cached.(*appsv1.Deployment)
	if !metav1.IsControlledBy(old, app) {
		return errors.New("the Deployment is someone else's")
	}
	deployment := old.DeepCopy()
	setSpec(deployment, app, version)
	if equality.Semantic.DeepEqual(deployment.Spec, old.Spec) {
		return nil
	}
	request := o.deploymentClient.Put().Namespace(app.Namespace).Resource("deployments").Name(app.Name)
	_, err := write(ctx, request.Body(deployment), o.deployments, &appsv1.Deployment{})
	return err
}

// recordCreation writes the Event itself, since client-go's recorders drop some in a burst.
func (o *operator) recordCreation(ctx context.Context, app *WebApp) error {
	event := &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: app.Name + "-"},
		EventTime:  metav1.NowMicro(), ReportingController: "webapp", ReportingInstance: "webapp",
		Type: corev1.EventTypeNormal, Reason: "Created", Action: "Created", Note: "Created the Deployment " + app.Name,
		Regarding: corev1.ObjectReference{
			APIVersion: webAppVersion.String(), Kind: "WebApp", Namespace: app.Namespace, Name: app.Name, UID: app.UID,
		},
	}
	return o.eventClient.Post().Namespace(app.Namespace).Resource("events").Body(event).Do(ctx).Into(&eventsv1.Event{})
}

// newDeployment has the parts that are set only once.
func newDeployment(app *WebApp) *appsv1.Deployment {
	labels := map[string]string{"example.com/webapp": string(app.UID)}
	owner := metav1.NewControllerRef(app, webAppVersion.WithKind("WebApp"))
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: app.Name, OwnerReferences: []metav1.OwnerReference{*owner}},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}},
			},
		},
	}
}

// setSpec sets the parts that follow the WebApp and its Secret.
func setSpec(deployment *appsv1.Deployment, app *WebApp, version string) {
	template := &deployment.Spec.Template
	deployment.Spec.Replicas = &app.Spec.Replicas
	template.Spec.Containers[0].Image = app.Spec.Image
	if version == "" {
		delete(template.Annotations, secretVersion)
	} else {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, secretVersion, version)
	}
}
