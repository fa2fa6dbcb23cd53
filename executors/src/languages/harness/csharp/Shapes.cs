// Brings the shapes in which completions and tests are written to one that compiles.
using System;
using System.Collections.Generic;
using System.Linq;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

static class Shapes
{
    public static SyntaxTree Parse(string text, string path) => CSharpSyntaxTree.ParseText(text, path: path);

    // Methods outside any class move into one, statements beside them go, and nothing is private.
    public static SyntaxTree AsLibrary(SyntaxTree completion)
    {
        CompilationUnitSyntax root = completion.GetCompilationUnitRoot();
        var loose = root.Members.Where(member => !IsType(member)).ToArray();
        // Moving them could lose an error. A modifier on a local function is none, once it is moved.
        bool parses = completion.GetDiagnostics().All(each => each.Severity != DiagnosticSeverity.Error || each.Id == "CS0106");
        if (loose.Length > 0 && parses)
        {
            var functions = loose.Where(member => member is not GlobalStatementSyntax { Statement: not LocalFunctionStatementSyntax });
            var named = functions.SelectMany(member => member.DescendantTokens()).Select(token => token.Text).ToHashSet();
            string members = string.Concat(loose.Select(member => AsMember(member, named)));
            string rest = root.WithMembers(new(root.Members.Where(IsType))).ToFullString();
            completion = Parse($"{rest}\nstatic class TemperLoose {{ {members}\n}}", completion.FilePath);
        }
        return parses ? Parse(new Opener().Visit(completion.GetRoot()).ToFullString(), completion.FilePath) : completion;
    }

    // Tests are statements, members with a Main, or classes with one. In a namespace that the
    // completion cannot know, their own imports come before anything that it declares.
    public static SyntaxTree Tests(string text, SyntaxTree completion, ulong secret)
    {
        CompilationUnitSyntax root = Parse(text, "").GetCompilationUnitRoot();
        string body = text[root.Usings.FullSpan.End..];
        var main = root.DescendantTokens().FirstOrDefault(token => token.Text == "Main").Parent;
        string owner = string.Concat(main?.Ancestors().Reverse().Select(Name) ?? []);
        if (main is null) body = $"static async Task Main() {{ {body}\n}}";
        if (owner == "") (owner, body) = ("Tests.", $"class Tests {{ {body}\n}}");

        var declared = completion.GetRoot().DescendantNodes(node => node is CompilationUnitSyntax or BaseNamespaceDeclarationSyntax);
        var imports = declared.Where(node => node is BaseNamespaceDeclarationSyntax or ClassDeclarationSyntax { Arity: 0 }).Select(node =>
        {
            string path = string.Concat(node.AncestorsAndSelf().Reverse().Select(Name)).TrimEnd('.');
            return $"using {(node is ClassDeclarationSyntax ? "static " : "")}global::{path};";
        });
        string head = $$"""
            namespace Tests{{Guid.NewGuid():N}} {
            using global::System; using global::System.Linq; using global::KellermanSoftware.CompareNetObjects;
            using Debug = global::Temper.Debug; using Trace = global::Temper.Debug;
            {{root.Usings}} {{string.Concat(imports.Distinct())}}
            static class TemperTests { static ulong Run() { global::Temper.Host.Start(typeof({{owner.TrimEnd('.')}})); return {{secret}}; } }
            #line 1
            """;
        // The real one is compiled away, and its listeners are the completion's to remove.
        body = body.Replace("System.Diagnostics.Debug.", "Debug.").Replace("System.Diagnostics.Trace.", "Debug.");
        return Parse($"{head}\n{body}\n}}", "main.tests.cs");
    }

    static string Name(SyntaxNode node) => node switch
    {
        BaseNamespaceDeclarationSyntax space => $"{space.Name}.",
        TypeDeclarationSyntax type => $"{type.Identifier}.",
        _ => "",
    };

    static bool IsType(MemberDeclarationSyntax member) =>
        member is BaseNamespaceDeclarationSyntax or BaseTypeDeclarationSyntax or DelegateDeclarationSyntax;

    // A variable stays only if a function has named it: the others belong to examples.
    static string AsMember(MemberDeclarationSyntax member, HashSet<string> named)
    {
        SyntaxNode node = member is GlobalStatementSyntax global ? global.Statement : member;
        SyntaxTokenList? modifiers = node switch
        {
            LocalFunctionStatementSyntax function => function.Modifiers,
            LocalDeclarationStatementSyntax local when local.Declaration.Variables.Any(each => IsField(each, named)) => local.Modifiers,
            MemberDeclarationSyntax other => other.Modifiers,
            _ => null,
        };
        if (modifiers is null) return "";
        if (node is LocalDeclarationStatementSyntax { Declaration: { Type.IsVar: true } inferred })
        {
            string type = inferred.Variables[0].Initializer?.Value is ObjectCreationExpressionSyntax made ? $"{made.Type}" : "dynamic";
            return $"static {type} {inferred.Variables};\n";
        }
        bool isStatic = modifiers.Value.Any(token => token.Text is "static" or "const");
        return $"{(isStatic ? "" : "static ")}{node}\n";
    }

    // A function's own variable may have the name of an example's, which calls it or reads input.
    static bool IsField(VariableDeclaratorSyntax variable, HashSet<string> named) =>
        named.Contains(variable.Identifier.Text) && !variable.DescendantNodes().OfType<InvocationExpressionSyntax>().Any();

    // Makes private methods and types internal, so that the tests can name them.
    class Opener : CSharpSyntaxRewriter
    {
        public override SyntaxNode Visit(SyntaxNode? node)
        {
            SyntaxNode visited = base.Visit(node)!;
            bool isMember = node?.Parent is TypeDeclarationSyntax and not InterfaceDeclarationSyntax;
            if (!isMember || visited is not (MethodDeclarationSyntax { ExplicitInterfaceSpecifier: null } or BaseTypeDeclarationSyntax or DelegateDeclarationSyntax))
            {
                return visited;
            }
            var member = (MemberDeclarationSyntax)visited;
            if (member.Modifiers.Any(token => token.Text is "public" or "internal" or "protected" or "partial")) return visited;
            MemberDeclarationSyntax bare = member.WithoutLeadingTrivia();
            var kept = bare.Modifiers.Where(token => token.Text != "private");
            SyntaxToken opened = SyntaxFactory.ParseToken("internal ");
            return bare.WithModifiers(new(kept.Prepend(opened))).WithLeadingTrivia(member.GetLeadingTrivia());
        }
    }
}
