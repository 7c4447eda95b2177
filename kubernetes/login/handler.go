package login

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/list"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/kubernetes/kubeapi"
)

// docs/reference/limits.md states these.
const (
	loginsPerSecond, loginBurst = 10, 50
	maxSecretBytes              = 128
	// maxRequestAge keeps a user from saving up a request that names groups which they have since left.
	maxRequestAge = 5 * time.Minute
	tokenTTL      = 30 * 24 * time.Hour
	maxTokens     = 1000
)

const (
	reviewsPath = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
	// checkTimeout bounds all of one login's calls to the API server.
	checkTimeout = 20 * time.Second
	// issuer is who the audit log says has issued the tokens.
	issuer = "kubernetes-login"
)

// Tokens is the part of the manager's tokens that logins need.
type Tokens interface {
	Vouch(caller *api.TokenInfo) (token string, forget func())
	List() []*api.TokenInfo
	Revoke(ctx context.Context, id string) error
}

// Config is what the manager's side needs.
type Config struct {
	// Cluster has the manager's own credentials and namespace, and Name is the installation's.
	Cluster *kubeapi.Client
	Name    string
	// Manager serves the manager's API. Tokens are issued through it, so that they are in the audit log.
	Manager http.Handler
	Tokens  Tokens
	Log     *slog.Logger
}

type handler struct {
	Config
	// A port-forward arrives on loopback. It has a limit of its own, so that no pod can keep users from logging in.
	fromLoopback, fromElsewhere *rate.Limiter
}

// NewHandler returns what the manager serves at Path, to callers who have no token. It reads no request's body.
func NewHandler(config Config) http.Handler {
	return &handler{config, rate.NewLimiter(loginsPerSecond, loginBurst), rate.NewLimiter(loginsPerSecond, loginBurst)}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	wanted, err := h.check(r)
	if err == nil {
		err = h.issue(w, r, wanted)
	}
	if err != nil {
		_ = connect.NewErrorWriter().Write(w, r, err) // Only a caller that left misses it.
	}
}

// check returns the token that the caller is to have.
func (h *handler) check(r *http.Request) (*api.IssueTokenRequest, error) {
	pace := h.fromElsewhere
	if host, _, _ := net.SplitHostPort(r.RemoteAddr); transport.IsLoopback(host) {
		pace = h.fromLoopback
	}
	secret := transport.BearerToken(r.Header)
	switch {
	case secret == "" || len(secret) > maxSecretBytes:
		return nil, refuse(connect.CodeInvalidArgument, "a login has a secret of up to %d bytes as its bearer token: use `sluice kubernetes login`", maxSecretBytes)
	case !pace.Allow():
		return nil, refuse(connect.CodeResourceExhausted, "there are over %d logins a second, which is the limit; try again soon", loginsPerSecond)
	}
	ctx, cancel := context.WithTimeout(r.Context(), checkTimeout)
	defer cancel()
	who, err := h.takeRequest(ctx, secret)
	if err != nil {
		return nil, err
	}
	admin, err := h.may(ctx, who, administerVerb)
	allowed := admin
	if err == nil && !admin {
		allowed, err = h.may(ctx, who, useVerb)
	}
	if err != nil {
		return nil, err
	}
	user := sluiceName(who.Username)
	h.Log.Info("a login through Kubernetes", "kubernetes_user", who.Username, "user", user, "allowed", allowed, "admin", admin)
	if !allowed {
		return nil, refuse(connect.CodePermissionDenied, "Kubernetes does not let %q %s %s.%s %q in the namespace %s: have an administrator bind a role that does",
			who.Username, useVerb, resource, group, h.Name, h.Cluster.Namespace)
	}
	return &api.IssueTokenRequest{User: user, Groups: list.Map(who.Groups, sluiceName), Admin: admin, Ttl: durationpb.New(tokenTTL)}, nil
}

// takeRequest returns who created the request that a secret names. Of several callers, only the one that deletes it succeeds.
func (h *handler) takeRequest(ctx context.Context, secret string) (*certificatesv1.CertificateSigningRequestSpec, error) {
	path := requestsPath + "/" + requestName(h.Cluster.Namespace, h.Name, secret)
	var request certificatesv1.CertificateSigningRequest
	err := h.Cluster.Get(ctx, path, &request)
	ours := request.Spec.SignerName == signerName
	if err == nil && ours {
		err = h.Cluster.Delete(ctx, path)
	}
	age := time.Since(request.CreationTimestamp.Time)
	switch {
	case apierrors.IsNotFound(err) || err == nil && !ours:
		return nil, refuse(connect.CodeUnauthenticated, "the manager finds no request to log in to %s/%s with this secret, or it has been used", h.Cluster.Namespace, h.Name)
	case err != nil:
		return nil, h.apiFailure(err)
	case age > maxRequestAge:
		return nil, refuse(connect.CodeUnauthenticated, "by the manager's clock the request to log in is %v old, and the limit is %v", age.Round(time.Second), maxRequestAge)
	}
	return &request.Spec, nil
}

// may asks the API server whether a request's creator has a verb on this installation.
func (h *handler) may(ctx context.Context, who *certificatesv1.CertificateSigningRequestSpec, verb string) (bool, error) {
	review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: who.Username, UID: who.UID, Groups: who.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: h.Cluster.Namespace, Verb: verb, Group: group, Resource: resource, Name: h.Name},
	}}
	for key, values := range who.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if err := h.Cluster.Create(ctx, reviewsPath, review, &review); err != nil {
		return false, h.apiFailure(err)
	}
	return review.Status.Allowed, nil
}

// apiFailure keeps the API server's words for the log, since the caller may be anyone.
func (h *handler) apiFailure(err error) error {
	h.Log.Warn("a login through Kubernetes could not be checked", "error", err)
	if apierrors.IsForbidden(err) {
		return refuse(connect.CodeFailedPrecondition, "the manager lacks the rights to check logins: apply its manifest again")
	}
	return refuse(connect.CodeUnavailable, "the manager could not ask the API server about the login; its log says why")
}

// issue has the manager's API answer the caller with a new token.
func (h *handler) issue(w http.ResponseWriter, r *http.Request, wanted *api.IssueTokenRequest) error {
	body, err := proto.Marshal(wanted)
	if err != nil {
		return err
	}
	call, err := http.NewRequestWithContext(r.Context(), http.MethodPost, api.ManagerIssueTokenProcedure, bytes.NewReader(body))
	if err != nil {
		return err
	}
	h.makeRoom(r.Context(), wanted.GetUser())
	token, forget := h.Tokens.Vouch(&api.TokenInfo{User: issuer, Admin: true})
	defer forget()
	call.RemoteAddr = r.RemoteAddr
	call.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/proto"}}
	h.Manager.ServeHTTP(w, call)
	return nil
}

// makeRoom revokes a user's oldest tokens to stay within maxTokens, which a job that logs in at every run would soon pass.
func (h *handler) makeRoom(ctx context.Context, user string) {
	held := slices.DeleteFunc(h.Tokens.List(), func(token *api.TokenInfo) bool { return token.GetUser() != user })
	slices.SortFunc(held, func(a, b *api.TokenInfo) int { return b.GetExpiresAt().AsTime().Compare(a.GetExpiresAt().AsTime()) })
	for _, oldest := range held[min(len(held), maxTokens-1):] {
		// Another login may have revoked it just now. A failure of the store shows when the new token is issued.
		_ = h.Tokens.Revoke(ctx, oldest.GetId())
	}
}

func refuse(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}
